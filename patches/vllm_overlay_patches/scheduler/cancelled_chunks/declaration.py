from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="cancelled-chunks",
    summary="a prefill chunk that is preempted before it runs leaves nothing in the prefix or encoder cache",
    when=When(flags="--scheduling-policy=priority"),
    since="0.19.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:take_back_chunks")],
)
