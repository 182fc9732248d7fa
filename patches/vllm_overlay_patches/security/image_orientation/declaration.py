from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="image-orientation",
    summary="the model sees an image as a viewer shows it: turned by its EXIF tag, transparent parts blank",
    since="0.18.0",
    fixed_in="0.33.0",
    hooks=[Hook("vllm.multimodal.media.image", ".fix:show_as_a_viewer")],
)
