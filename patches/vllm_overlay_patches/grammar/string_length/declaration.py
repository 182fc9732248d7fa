from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="grammar-string-length",
    summary="a JSON string with minLength or maxLength holds no raw control character",
    symptoms=("Invalid control character at",),
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.structured_output.backend_xgrammar", ".fix:forbid_control_characters")],
)
