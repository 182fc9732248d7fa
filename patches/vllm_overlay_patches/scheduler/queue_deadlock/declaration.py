from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="queue-deadlock",
    summary="a request that waits for blocks which nothing will free gets them, or else an error",
    issues=[45388, 47272, 39734],
    since="0.19.0",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:break_deadlocks")],
)
