from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="grammar-mask-width",
    summary="guidance's mask fits the runner's buffer when the tokenizer is longer than the vocabulary",
    issues=[50924],
    since="0.18.0",
    fixed_in="0.35.0",
    hooks=[Hook("vllm.v1.structured_output", ".fix:trim_masks")],
)
