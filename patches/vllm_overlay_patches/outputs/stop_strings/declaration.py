from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="stop-strings",
    summary="an answer ends at the first stop string that it completes, even with several tokens a step",
    fixed_in="0.32.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.engine.output_processor", ".fix:stop_at_the_first")],
)
