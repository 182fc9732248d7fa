from vllm_overlay import Hook, Patch

PATCH = Patch(
    name="grammar-streaming",
    family="grammar",
    summary="each turn of a streaming-input request gets a fresh grammar",
    symptoms=("Unexpected: grammar rejected tokens",),
    since="0.15.0",
    hooks=[Hook("vllm.v1.core.sched.scheduler", f"{__package__}.fix:renew_each_turn")],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
