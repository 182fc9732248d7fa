from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="window-drafts",
    summary="a sliding window keeps its oldest block until the drafts in flight are accepted",
    when=When(models="sliding-window", flags="--speculative-config"),
    since="0.19.0",
    fixed_in="0.26.0",
    hooks=[Hook("vllm.v1.core.sched.async_scheduler", ".fix:hold_windows_back")],
)
