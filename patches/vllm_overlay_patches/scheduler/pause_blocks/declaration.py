from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="pause-blocks",
    summary="a pause or a sleep can empty the cache, though waiting requests hold blocks",
    symptoms=("Failed to reset KV cache even when all the running requests are preempted",),
    requires=("streaming-turns", "stream-endings"),
    since="0.19.0",
    hooks=[
        Hook("vllm.v1.core.sched.scheduler", ".fix:keep_stepping_in_a_pause"),
        Hook("vllm.v1.engine.core", ".fix:free_every_block"),
    ],
)
