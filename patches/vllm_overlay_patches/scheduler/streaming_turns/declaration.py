from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="streaming-turns",
    summary="each chunk of streaming input continues from exactly the tokens that the client was sent",
    issues=[50692, 42489],
    requires="stream-endings",
    since="0.19.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:join_turns")],
)
