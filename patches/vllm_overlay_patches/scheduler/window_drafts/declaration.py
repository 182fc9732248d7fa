from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="window-drafts",
    summary="a sliding window keeps its oldest block until the draft tokens in flight are verified",
    when=When(models="sliding-window", flags="--speculative-config"),
    since="0.19.0",
    fixed_in="0.26.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.sched.async_scheduler", ".fix:hold_windows_back")],
)
