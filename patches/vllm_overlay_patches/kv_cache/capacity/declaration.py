from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="kv-capacity",
    summary="a KV cache whose layers have different page sizes is laid out to hold the most tokens",
    symptoms=("with VLLM_OVERLAY_ENABLE=kv-capacity, the KV cache would hold",),
    issues=[40388],
    since="0.35.0",
    opt_in=True,
    when=When(models=("hybrid", "sliding-window")),
    hooks=[
        Hook("vllm.v1.core.kv_cache_planning", ".fix:plan_for_capacity"),
        Hook("vllm.v1.worker.worker_base", ".fix:take_part"),
        Hook("vllm.v1.executor.abstract", ".fix:take_part"),
    ],
    fixture="prepare_kv_planning",
)
