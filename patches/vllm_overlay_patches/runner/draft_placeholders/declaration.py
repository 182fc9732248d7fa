from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="draft-placeholders",
    summary="a drafting request that has sat a step out never feeds the model the placeholder -1",
    issues=[46899],
    fixed_in="0.25.0",
    when=When(flags="--speculative-config"),
    hooks=[Hook("vllm.v1.worker.gpu_model_runner", ".fix:clamp_placeholders", optional=True)],
)
