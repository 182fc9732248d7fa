from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="streaming-turns",
    summary="each turn of a streaming input goes on from just what was sent, within the model's length",
    issues=[50692, 42489],
    requires="stream-endings",
    since="0.19.0",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:join_turns")],
)
