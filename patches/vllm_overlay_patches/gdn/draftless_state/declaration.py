from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="gdn-draftless-state",
    family="gdn",
    summary="a GDN step without drafts resumes from the last accepted token, not from an earlier one",
    fixed_in="0.32.0",
    when=When(models="Gated DeltaNet", flags="--speculative-config"),
    hooks=(
        Hook("vllm.v1.attention.backends.gdn_attn", f"{__package__}.fix:catch_up_before_plain_steps"),
        Hook("vllm.v1.worker.gpu_model_runner", f"{__package__}.fix:share_accepted_counts", optional=True),
    ),
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare_gdn",
)
