from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="grammar-extra-eos",
    summary="a model's second EOS token cannot cut a structured answer short",
    issues=[49227],
    fixed_in="0.28.0",
    when=When(models="one with several end-of-sequence tokens"),
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.structured_output", ".fix:teach_matcher_every_stop")],
)
