from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="pause-blocks",
    summary="`/pause` and `/sleep` can empty the KV cache even if waiting requests hold blocks",
    symptoms=("Failed to reset KV cache even when all the running requests are preempted",),
    requires=("streaming-turns", "stream-endings"),
    since="0.19.0",
    prevents="crash",
    hooks=[
        Hook("vllm.v1.core.sched.scheduler", ".fix:keep_stepping_in_a_pause"),
        Hook("vllm.v1.engine.core", ".fix:free_every_block"),
    ],
)
