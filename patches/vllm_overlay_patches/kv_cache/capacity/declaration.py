from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="kv-capacity",
    summary="a KV cache of layers with unlike pages is planned for the most tokens, in no more groups",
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
