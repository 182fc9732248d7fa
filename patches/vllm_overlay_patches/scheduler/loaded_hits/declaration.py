from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="loaded-hits",
    summary="blocks for a KV connector's load are never taken from the request's own prefix cache hit",
    issues=[33775],
    when=When(models=("sliding-window", "hybrid"), flags="--kv-transfer-config"),
    since="0.19.0",
    fixed_in="0.24.0",
    prevents="wrong answer",
    hooks=[Hook("vllm.v1.core.kv_cache_coordinator", ".fix:hold_hits_first")],
)
