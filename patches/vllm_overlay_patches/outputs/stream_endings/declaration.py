from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="stream-endings",
    summary="a request with streaming input ends when it fails, and empty input gets no invented answer",
    since="0.15.0",
    fixed_in="0.33.0",
    prevents="wrong answer",
    hooks=[
        Hook("vllm.v1.engine.output_processor", ".fix:end_on_errors"),
        Hook("vllm.v1.engine.async_llm", ".fix:end_empty_inputs", found_in="0.15-0.31"),
    ],
)
