from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="gdn-draftless-state",
    summary="a GDN step without draft tokens resumes from the last accepted token",
    fixed_in="0.32.0",
    when=When(models="Gated DeltaNet", flags="--speculative-config"),
    prevents="wrong answer",
    hooks=(
        Hook("vllm.v1.attention.backends.gdn_attn", ".fix:catch_up_before_plain_steps"),
        Hook("vllm.v1.worker.gpu_model_runner", ".fix:share_accepted_counts", optional=True),
    ),
    fixture="prepare_gdn",
)
