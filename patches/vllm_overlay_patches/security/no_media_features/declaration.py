from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="no-media-features",
    summary="/inference/v1/generate takes no tensors, hashes or placeholders from a client",
    opt_in=True,
    since="0.19.0",
    hooks=[Hook("vllm.entrypoints.serve", ".fix:refuse_features")],
    fixture="prepare_routes",
)
