from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="image-sizes",
    summary="a request that reuses an image's id for one of another size gets an error of its own",
    since="0.19.0",
    fixed_in="0.31.0",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:check_sizes")],
)
