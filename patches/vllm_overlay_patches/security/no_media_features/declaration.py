from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="no-media-features",
    summary="/inference/v1/generate takes no tensors, hashes or placeholders from a client",
    opt_in=True,
    since="0.19.0",
    when=When(models="multimodal"),
    prevents="breach",
    changes="Multimodal `features` from a client get HTTP 400.",
    under_observe="counts",
    hooks=[Hook("vllm.entrypoints.serve", ".fix:refuse_features")],
    fixture="prepare_routes",
)
