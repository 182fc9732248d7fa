from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="grammar-mask-width",
    summary="guidance's bitmask fits the runner's buffer when the tokenizer is larger than the vocabulary",
    issues=[50924],
    since="0.18.0",
    fixed_in="0.35.0",
    prevents="crash",
    hooks=[Hook("vllm.v1.structured_output", ".fix:trim_masks")],
)
