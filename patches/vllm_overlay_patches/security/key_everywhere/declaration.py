from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="key-everywhere",
    summary="every route but /health, /ping and /metrics needs the API key, also /invocations",
    hooks=[Hook("vllm.entrypoints.serve", ".fix:guard_every_route")],
    fixture="prepare_routes",
)
