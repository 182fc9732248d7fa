from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="partial-hits",
    summary="a hybrid's hit that ends inside a block finds the recurrent state of just that prefix",
    when=When(models="hybrid", flags="--prefix-match-unit"),
    requires=["uneven-hits"],
    since="0.26.0",
    fixed_in="0.32.0",
    hooks=[
        Hook("vllm.v1.core.single_type_kv_cache_manager", ".fix:cache_tails_once"),
        Hook(
            "vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler",
            ".offloading:load_after_whole_blocks_only",
            optional=True,
        ),
    ],
)
