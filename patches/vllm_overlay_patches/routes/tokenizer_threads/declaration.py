from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="tokenizer-threads",
    summary="two requests can be tokenized at once, each with its own truncation",
    symptoms=["RuntimeError: Already borrowed"],
    fixed_in="0.21.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.tokenizers.hf", ".fix:lend_copies")],
)
