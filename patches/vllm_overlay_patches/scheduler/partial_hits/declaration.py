from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="partial-hits",
    summary="a hybrid's prefix cache hit that ends inside a block gets the Mamba state of that exact prefix",
    when=When(models="hybrid", flags="--prefix-match-unit"),
    requires=["uneven-hits"],
    since="0.26.0",
    fixed_in="0.32.0",
    prevents="wrong answer",
    hooks=[
        Hook("vllm.v1.core.single_type_kv_cache_manager", ".fix:cache_tails_once"),
        Hook(
            "vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler",
            ".offloading:load_after_whole_blocks_only",
            optional=True,
        ),
    ],
)
