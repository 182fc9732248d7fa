from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="media-cache-misses",
    summary="a request for an image that the multimodal cache lacks does not make its eviction loop for ever",
    issues=[43941],
    fixed_in="0.24.0",
    hooks=[Hook("vllm.utils.cache", ".fix:touch_only_what_is_there")],
)
