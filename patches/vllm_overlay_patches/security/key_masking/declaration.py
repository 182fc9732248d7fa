from vllm_overlay_patches import Hook, PatchFolder, When

_FIX = ".fix:mask_secrets"

PATCH = PatchFolder(__name__).declare(
    name="key-masking",
    summary="the logged command-line arguments show neither the API key nor the Hugging Face token",
    fixed_in="0.29.0",
    when=When(flags=("--api-key", "--hf-token")),
    prevents="breach",
    under_observe="on",
    hooks=[
        Hook("vllm.entrypoints.utils", _FIX, optional=True, found_in="-0.22"),
        Hook("vllm.entrypoints.serve.utils.api_utils", _FIX, optional=True, found_in="0.23-0.28"),
    ],
    fixture="prepare_routes",
)
