from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="grammar-backends",
    summary="with the backend `auto`, each request is served by the backend that accepted its schema",
    symptoms=(
        "items must be a boolean or an object",
        "KeyError: 'triggers'",
        "multipleOf is not supported for type",
    ),
    issues=[43920],
    fixed_in="0.35.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.structured_output", ".fix:serve_each_backend")],
)
