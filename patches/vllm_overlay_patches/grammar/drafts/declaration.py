from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="grammar-drafts",
    summary="with speculative decoding, a grammar holds even if reasoning ends among the draft tokens",
    symptoms=("out of range integral type conversion attempted", "Unexpected: grammar rejected tokens"),
    issues=[44297, 48200, 47025],
    fixed_in="0.30.0",
    when=When(flags="--speculative-config"),
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:constrain_drafts")],
)
