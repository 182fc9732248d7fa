from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="image-orientation",
    summary="the model sees an image as a viewer shows it, rotated by its EXIF tag, without hidden colours",
    since="0.18.0",
    fixed_in="0.33.0",
    when=When(models="multimodal"),
    prevents="wrong answer",
    changes="Images are rotated by their EXIF tag, so answers about them can differ.",
    hooks=[Hook("vllm.multimodal.media.image", ".fix:show_as_a_viewer")],
)
