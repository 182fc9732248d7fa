from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="draft-placeholders",
    summary="the model is never given the draft token placeholder -1",
    issues=[46899],
    fixed_in="0.25.0",
    when=When(flags="--speculative-config"),
    prevents="crash",
    hooks=[Hook("vllm.v1.worker.gpu_model_runner", ".fix:clamp_placeholders", optional=True)],
)
