from vllm_overlay import Hook, Patch

PATCH = Patch(
    name="grammar-backends",
    family="grammar",
    summary="with the backend `auto`, each request is served by the backend that accepted its schema",
    symptoms=(
        "items must be a boolean or an object",
        "KeyError: 'triggers'",
        "multipleOf is not supported for type",
    ),
    upstream=("https://github.com/vllm-project/vllm/issues/43920",),
    fixed_in="0.35.0",
    hooks=[Hook("vllm.v1.structured_output", f"{__package__}.fix:serve_each_backend")],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
