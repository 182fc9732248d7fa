from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="cancelled-chunks",
    summary="a chunk that a higher priority takes out of a step leaves nothing in the caches",
    when=When(flags="--scheduling-policy=priority"),
    since="0.19.0",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:take_back_chunks")],
)
