from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="grammar-outlines",
    family="grammar",
    summary="the outlines backend masks until the end-of-sequence token, and accepts that token",
    symptoms=("Unexpected: grammar rejected tokens",),
    upstream=("https://github.com/vllm-project/vllm/issues/57723",),
    fixed_in="0.31.0",
    when=When(flags="--structured-outputs-config"),
    hooks=[
        Hook(
            "vllm.v1.structured_output.backend_outlines",
            f"{__package__}.fix:end_on_the_stop_token",
            optional=True,
        )
    ],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
