from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="grammar-extra-eos",
    family="grammar",
    summary="a model's further end-of-sequence tokens cannot cut a structured answer short",
    upstream=("https://github.com/vllm-project/vllm/issues/49227",),
    fixed_in="0.28.0",
    when=When(models="with several end-of-sequence tokens"),
    hooks=[Hook("vllm.v1.structured_output", f"{__package__}.fix:teach_matcher_every_stop")],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
