from vllm_overlay import Hook, Patch

PATCH = Patch(
    name="zero-divisor",
    family="acme",
    summary="a block size of zero is refused by name",
    symptoms=["ZeroDivisionError"],
    hooks=[Hook("vllm.utils.math_utils", "acme_patches.zero_divisor.fix:refuse_zero")],
    reproduction="acme_patches.zero_divisor.reproduction:CASES",
)
