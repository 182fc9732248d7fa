from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="image-orientation",
    summary="the model sees an image as a viewer shows it, rotated by its EXIF tag, without hidden colours",
    since="0.18.0",
    fixed_in="0.33.0",
    hooks=[Hook("vllm.multimodal.media.image", ".fix:show_as_a_viewer")],
)
