from vllm_overlay_patches import Hook, PatchFolder, When

_FIX = ".fix:check_features"

PATCH = PatchFolder(__name__).declare(
    name="media-features",
    summary="on /inference/v1/generate, a client's tensors cannot take another's place in the cache",
    since="0.20.0",
    fixed_in="0.30.0",
    when=When(models="multimodal"),
    prevents="wrong answer",
    under_observe="counts",
    hooks=[
        Hook("vllm.entrypoints.serve.disagg.serving", _FIX, optional=True),
        Hook("vllm.entrypoints.scale_out.token_in_token_out.serving", _FIX, optional=True),
    ],
    fixture="prepare_routes",
)
