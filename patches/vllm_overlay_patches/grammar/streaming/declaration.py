from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="grammar-streaming",
    summary="each chunk of streaming input gets a fresh grammar",
    symptoms=("Unexpected: grammar rejected tokens",),
    since="0.15.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:renew_each_turn")],
)
