from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="failed-loads",
    summary="after a failed KV load, no answer is built on the bad blocks, whatever the model's layers",
    issues=[50687],
    when=When(flags="--kv-transfer-config"),
    symptoms=["in _update_requests_with_invalid_blocks", "reported block-level load failures"],
    since="0.19.0",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:recover_from_failed_loads")],
)
