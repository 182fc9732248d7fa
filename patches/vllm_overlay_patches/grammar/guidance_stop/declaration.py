from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="grammar-guidance-stop",
    summary="with guidance and drafts, a request that goes on after its stop token does not fail",
    symptoms=("Unexpected: grammar rejected tokens",),
    fixed_in="0.34.0",
    when=When(flags="--speculative-config"),
    hooks=[Hook("vllm.v1.structured_output", ".fix:end_at_the_stop")],
)
