from vllm_overlay import Hook, Patch

PATCH = Patch(
    name="grammar-string-length",
    family="grammar",
    summary="a JSON string with minLength or maxLength holds no raw control character",
    symptoms=("Invalid control character at",),
    hooks=[
        Hook("vllm.v1.structured_output.backend_xgrammar", f"{__package__}.fix:forbid_control_characters")
    ],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
