from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="queue-deadlock",
    summary="a request that waits for KV cache blocks which nothing will free gets them, or an error",
    issues=[45388, 47272, 39734],
    since="0.19.0",
    prevents="hang",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:break_deadlocks")],
)
