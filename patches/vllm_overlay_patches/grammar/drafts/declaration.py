from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="grammar-drafts",
    summary="drafts that hold padding or the end of reasoning keep to the grammar",
    symptoms=("out of range integral type conversion attempted", "Unexpected: grammar rejected tokens"),
    issues=[44297, 48200, 47025],
    fixed_in="0.30.0",
    when=When(flags="--speculative-config"),
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:constrain_drafts")],
)
