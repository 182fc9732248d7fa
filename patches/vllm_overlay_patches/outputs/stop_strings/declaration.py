from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="stop-strings",
    summary="an answer ends at the first stop string that it completes, however many tokens a step gives",
    fixed_in="0.32.0",
    hooks=[Hook("vllm.v1.engine.output_processor", ".fix:stop_at_the_first")],
)
