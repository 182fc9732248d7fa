from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="image-sizes",
    summary="a request that reuses a multimodal `uuid` for an item of another size fails alone",
    since="0.19.0",
    fixed_in="0.31.0",
    when=When(models="multimodal"),
    prevents="crash",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:check_sizes")],
)
