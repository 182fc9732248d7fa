from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="window-blocks",
    summary="a full cache preempts a request with a sliding window, and does not end the engine",
    when=When(models="sliding-window"),
    symptoms=["free blocks from the pool"],
    since="0.20.0",
    fixed_in="0.20.2",
    hooks=[Hook("vllm.v1.core.kv_cache_manager", ".fix:cap_admission_alone")],
)
