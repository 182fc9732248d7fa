from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="empty-deltas",
    summary="a streamed piece with no tokens, such as an abort's, does not repeat the answer's logprobs",
    fixed_in="0.29.0",
    hooks=[Hook("vllm.v1.engine.output_processor", ".fix:send_no_logprobs")],
)
