from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="grammar-literals",
    summary="a choice may hold control characters, and a schema's const and enum values stay as written",
    fixed_in="0.32.0",
    prevents="wrong answer",
    hooks=[
        Hook("vllm.v1.structured_output.utils", ".fix:escape_choices"),
        Hook("vllm.v1.structured_output.backend_guidance", ".fix:keep_values"),
    ],
)
