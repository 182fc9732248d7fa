from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="hit-reports",
    summary="asking for KV events of prefix cache hits does not crash decode context parallelism",
    since="0.26.0",
    fixed_in="0.35.0",
    when=When(flags="--kv-events-config"),
    prevents="crash",
    hooks=[Hook("vllm.v1.core.kv_cache_manager", ".fix:report_whole_blocks")],
)
