from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="mamba-block-chunks",
    summary="in the `all` cache mode, the Mamba block size is a multiple of Mamba2's chunk size",
    issues=[57266],
    fixed_in="0.32.0",
    when=When(models="one with Mamba layers other than Gated DeltaNet", flags="--enable-prefix-caching"),
    prevents="wrong answer",
    hooks=[Hook("vllm.config.vllm", ".fix:round_up_to_chunks")],
    fixture="prepare_fake_gpu",
)
