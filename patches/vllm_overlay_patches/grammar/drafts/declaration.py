from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="grammar-drafts",
    family="grammar",
    summary="drafts that hold padding or the end of reasoning keep to the grammar",
    symptoms=("out of range integral type conversion attempted",),
    upstream=tuple(
        f"https://github.com/vllm-project/vllm/issues/{number}" for number in (44297, 48200, 47025)
    ),
    fixed_in="0.30.0",
    when=When(flags="--speculative-config"),
    hooks=[Hook("vllm.v1.core.sched.scheduler", f"{__package__}.fix:mend_drafts")],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
