from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="grammar-type-lists",
    summary="a constraint that xgrammar cannot enforce is also noticed under a list of types",
    fixed_in="0.31.0",
    hooks=[Hook("vllm.v1.structured_output.backend_xgrammar", ".fix:check_each_type")],
)
