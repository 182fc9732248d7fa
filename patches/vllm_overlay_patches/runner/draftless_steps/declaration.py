from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="mamba-draftless-state",
    summary="a Mamba2 step without draft tokens resumes from the last accepted token",
    since="0.19.0",
    fixed_in="0.32.0",
    requires=["graph-dispatch"],
    when=When(models="one with Mamba layers other than Gated DeltaNet", flags="--speculative-config"),
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.worker.gpu_model_runner", ".fix:always_pass_accepted_counts", optional=True)],
    fixture="prepare_fake_gpu",
)
