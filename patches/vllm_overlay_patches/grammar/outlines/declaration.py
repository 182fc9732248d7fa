from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="grammar-outlines",
    summary="the outlines backend masks until the end-of-sequence token, and accepts that token",
    symptoms=("Unexpected: grammar rejected tokens",),
    issues=[57723],
    fixed_in="0.31.0",
    when=When(flags="--structured-outputs-config.backend=outlines"),
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.structured_output.backend_outlines", ".fix:end_on_the_stop_token", optional=True)],
)
