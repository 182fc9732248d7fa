from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="kv-draft-blocks",
    summary="a draft model uses its own KV cache group's block table, and never overwrites Mamba states",
    since="0.15.0",
    fixed_in="0.34.0",
    when=When(models=("hybrid", "sliding-window"), flags="--speculative-config"),
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.worker.gpu_model_runner", ".fix:use_own_table", optional=True)],
    fixture="prepare_kv_planning",
)
