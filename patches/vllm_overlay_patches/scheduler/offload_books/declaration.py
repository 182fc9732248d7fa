from vllm_overlay_patches import Hook, PatchFolder, When

_CONNECTOR = "vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler"

PATCH = PatchFolder(__name__).declare(
    name="offload-books",
    summary="the offloading connector stores only computed tokens, and from the right blocks",
    when=When(flags=("--kv-offloading-size", "--kv-transfer-config")),
    symptoms=["assert len(offload_keys) == len(offload_block_ids)", "assert self._jobs[any_jid].is_store"],
    since="0.20.0",
    fixed_in="0.34.0",
    prevents="wrong answer",
    hooks=[
        Hook(_CONNECTOR, ".fix:track_offloaded_blocks", optional=True),
        Hook(_CONNECTOR, ".jobs:load_after_saving", optional=True, found_in="0.21-0.23"),
        Hook(_CONNECTOR, ".jobs:reset_cleanly", optional=True, found_in="0.22-0.33"),
        Hook(_CONNECTOR, ".states:end_hits_with_a_block", optional=True, found_in="0.21-0.23"),
    ],
)
