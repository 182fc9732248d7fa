from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="kv-draft-blocks",
    summary="a separate draft model keeps to its own KV blocks, and never writes over a hybrid's state",
    since="0.15.0",
    fixed_in="0.34.0",
    when=When(models=("hybrid", "sliding-window"), flags="--speculative-config"),
    hooks=[Hook("vllm.v1.worker.gpu_model_runner", ".fix:use_own_table", optional=True)],
    fixture="prepare_kv_planning",
)
