from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="kv-capacity",
    family="kv-cache",
    summary="a KV cache of layers with unlike pages is planned for the most tokens, in no more groups",
    symptoms=("with VLLM_OVERLAY_ENABLE=kv-capacity, the KV cache would hold",),
    upstream=("https://github.com/vllm-project/vllm/issues/40388",),
    since="0.35.0",
    opt_in=True,
    when=When(models=("hybrid", "sliding-window")),
    hooks=[
        Hook("vllm.v1.core.kv_cache_planning", f"{__package__}.fix:plan_for_capacity"),
        Hook("vllm.v1.worker.worker_base", f"{__package__}.fix:take_part"),
        Hook("vllm.v1.executor.abstract", f"{__package__}.fix:take_part"),
    ],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare_kv_planning",
)
