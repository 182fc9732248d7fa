from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    name="offload-books",
    summary="the offloading connector saves only what was computed, from the blocks that hold it",
    when=When(flags=("--kv-offloading-size", "--kv-transfer-config")),
    symptoms=["assert len(offload_keys) == len(offload_block_ids)", "assert self._jobs[any_jid].is_store"],
    since="0.20.0",
    fixed_in="0.34.0",
    hooks=[
        Hook("vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler", fix, optional=True)
        for fix in (
            ".fix:keep_the_books",
            ".jobs:load_after_saving",
            ".jobs:reset_cleanly",
            ".states:end_hits_with_a_block",
        )
    ],
)
