from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="grammar-extra-eos",
    summary="a model's further end-of-sequence tokens cannot cut a structured answer short",
    issues=[49227],
    fixed_in="0.28.0",
    when=When(models="one with several end-of-sequence tokens"),
    hooks=[Hook("vllm.v1.structured_output", ".fix:teach_matcher_every_stop")],
)
