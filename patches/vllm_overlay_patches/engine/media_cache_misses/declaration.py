from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="media-cache-misses",
    summary="a miss in EngineCore's multimodal cache does not send its eviction into an endless loop",
    issues=[43941],
    fixed_in="0.24.0",
    when=When(models="multimodal"),
    prevents="hang",
    hooks=[Hook("vllm.utils.cache", ".fix:touch_only_what_is_there")],
)
