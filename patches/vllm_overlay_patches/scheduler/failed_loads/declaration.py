from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="failed-loads",
    summary="after a KV connector's load fails, no answer is computed from the invalid blocks",
    issues=[50687],
    when=When(flags="--kv-transfer-config"),
    symptoms=["in _update_requests_with_invalid_blocks", "reported block-level load failures"],
    since="0.19.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:recover_from_failed_loads")],
)
