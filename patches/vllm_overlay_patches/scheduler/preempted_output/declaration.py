from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="preempted-output",
    summary="a request that is preempted or reset with a step in flight gets each token once",
    issues=[46066],
    since="0.19.0",
    fixed_in="0.27.0",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:read_output_once")],
)
