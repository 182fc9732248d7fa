from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="grammar-type-lists",
    summary="a keyword that xgrammar cannot enforce is also noticed when `type` is a list",
    fixed_in="0.31.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.structured_output.backend_xgrammar", ".fix:check_each_type")],
)
