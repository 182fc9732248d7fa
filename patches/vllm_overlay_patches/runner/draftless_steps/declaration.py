from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="mamba-draftless-state",
    summary="a Mamba2 step without drafts resumes from the last accepted token, not from an earlier one",
    since="0.19.0",
    fixed_in="0.32.0",
    when=When(models="hybrid", flags="--speculative-config"),
    requires=["graph-dispatch"],
    hooks=[Hook("vllm.v1.worker.gpu_model_runner", ".fix:always_pass_accepted_counts", optional=True)],
    fixture="prepare_fake_gpu",
)
