from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="preempted-output",
    summary="a request that is preempted while a step is in flight gets each token exactly once",
    issues=[46066],
    since="0.19.0",
    fixed_in="0.27.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:read_output_once")],
)
