from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="unsaved-blocks",
    summary="a KV connector saves a freed block before the V2 runner zeroes it for its next owner",
    when=When(flags=("--kv-offloading-size", "--kv-transfer-config")),
    since="0.23.0",
    fixed_in="0.36.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.worker.gpu.model_runner", ".fix:save_before_clearing", optional=True)],
)
