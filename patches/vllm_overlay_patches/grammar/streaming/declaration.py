from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="grammar-streaming",
    summary="each turn of a streaming-input request gets a fresh grammar",
    symptoms=("Unexpected: grammar rejected tokens",),
    since="0.15.0",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:renew_each_turn")],
)
