from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="grammar-termination",
    summary="a finished xgrammar matcher is never fed a token or asked for a mask",
    symptoms=(
        "The matcher has terminated after accepting the stop token",
        "Unexpected: grammar rejected tokens",
    ),
    upstream=("https://github.com/vllm-project/vllm/pull/52805",),
    fixed_in="0.34.0",
    prevents="crash",
    hooks=(
        Hook("vllm.v1.structured_output.backend_xgrammar", ".fix:guard_matcher"),
        Hook("vllm.v1.structured_output", ".fix:handle_requests_that_outlive_the_stop"),
    ),
)
