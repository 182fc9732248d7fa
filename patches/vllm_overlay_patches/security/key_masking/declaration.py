from vllm_overlay_patches import Hook, declare

_FIX = ".fix:mask_secrets"

PATCH = declare(
    __name__,
    name="key-masking",
    summary="the log's line of arguments shows neither the API key nor the Hugging Face token",
    fixed_in="0.29.0",
    hooks=[
        Hook("vllm.entrypoints.utils", _FIX, optional=True, found_in="-0.22"),
        Hook("vllm.entrypoints.serve.utils.api_utils", _FIX, optional=True, found_in="0.23-0.28"),
    ],
    fixture="prepare_routes",
)
