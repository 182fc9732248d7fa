from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="hit-reports",
    summary="a request that asks for events of its cache hits cannot end a context-parallel engine",
    since="0.26.0",
    fixed_in="0.35.0",
    when=When(flags="--kv-events-config"),
    hooks=[Hook("vllm.v1.core.kv_cache_manager", ".fix:report_whole_blocks")],
)
