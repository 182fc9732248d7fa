from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="kv-draft-blocks",
    family="kv-cache",
    summary="a separate draft model keeps to its own KV blocks, and never writes over a hybrid's state",
    since="0.15.0",
    fixed_in="0.34.0",
    when=When(models=("hybrid", "sliding-window"), flags="--speculative-config"),
    hooks=[Hook("vllm.v1.worker.gpu_model_runner", f"{__package__}.fix:use_own_table", optional=True)],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare_kv_planning",
)
