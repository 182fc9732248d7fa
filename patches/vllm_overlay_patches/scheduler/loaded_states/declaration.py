from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="loaded-states",
    summary="a hybrid's state that is loaded within a step is counted among the blocks that the step needs",
    when=When(models="hybrid", flags="--kv-transfer-config"),
    symptoms=["free blocks from the pool"],
    since="0.23.0",
    fixed_in="0.36.0",
    hooks=[Hook("vllm.v1.core.sched.scheduler", ".fix:count_loaded_states")],
)
