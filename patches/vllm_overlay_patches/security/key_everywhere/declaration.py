from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="key-everywhere",
    summary="every route but /health, /ping and /metrics needs the API key, also /invocations",
    when=When(flags="--api-key"),
    prevents="breach",
    changes="Routes such as /tokenize and /invocations need the API key.",
    under_observe="counts",
    hooks=[Hook("vllm.entrypoints.serve", ".fix:guard_every_route")],
    fixture="prepare_routes",
)
