from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="whole-images",
    summary="with `--disable-chunked-mm-input`, no prefill chunk ends inside a multimodal item",
    requires="drafter-images",
    when=When(flags="--disable-chunked-mm-input"),
    since="0.19.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:keep_images_whole")],
)
