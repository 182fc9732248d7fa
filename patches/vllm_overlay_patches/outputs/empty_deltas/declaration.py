from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="empty-deltas",
    summary="a streamed delta with no tokens does not repeat the answer's logprobs",
    fixed_in="0.29.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.engine.output_processor", ".fix:send_no_logprobs")],
)
