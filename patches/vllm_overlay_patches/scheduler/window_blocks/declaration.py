from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="window-blocks",
    summary="a full KV cache preempts a request with a sliding window, instead of crashing EngineCore",
    when=When(models="sliding-window"),
    symptoms=["free blocks from the pool"],
    since="0.20.0",
    fixed_in="0.20.2",
    prevents="crash",
    hooks=[Hook("vllm.v1.core.kv_cache_manager", ".fix:cap_admission_alone")],
)
