from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="whole-images",
    summary="with --disable-chunked-mm-input, no chunk ends inside an image",
    requires="drafter-images",
    when=When(flags="--disable-chunked-mm-input"),
    since="0.19.0",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:keep_images_whole")],
)
