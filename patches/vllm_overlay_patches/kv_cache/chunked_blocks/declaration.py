from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="mamba-block-chunks",
    summary="with every Mamba2 state cached, a Mamba block is a whole number of the kernel's chunks",
    issues=[57266],
    fixed_in="0.32.0",
    when=When(models="one with Mamba layers", flags="--enable-prefix-caching"),
    hooks=[Hook("vllm.config.vllm", ".fix:round_up_to_chunks")],
    fixture="prepare_fake_gpu",
)
