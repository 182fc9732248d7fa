from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="loaded-hits",
    summary="the room for a connector's load is never taken from the request's own hit in another group",
    issues=[33775],
    when=When(models=("sliding-window", "hybrid"), flags="--kv-transfer-config"),
    since="0.19.0",
    fixed_in="0.24.0",
    hooks=[Hook("vllm.v1.core.kv_cache_coordinator", ".fix:hold_hits_first")],
)
