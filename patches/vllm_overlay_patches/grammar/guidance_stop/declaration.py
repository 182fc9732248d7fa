from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="grammar-guidance-stop",
    summary="with guidance and speculative decoding, a request can go on after its stop token",
    symptoms=("Unexpected: grammar rejected tokens",),
    fixed_in="0.34.0",
    when=When(flags="--speculative-config"),
    prevents="error",
    hooks=[Hook("vllm.v1.structured_output", ".fix:end_at_the_stop")],
)
