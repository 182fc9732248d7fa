from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="key-paths",
    summary="neither a Host header nor --root-path gets a request past the API key",
    fixed_in="0.35.0",
    when=When(flags="--api-key"),
    prevents="breach",
    under_observe="counts",
    hooks=[Hook("vllm.entrypoints.serve", ".fix:guard_the_routed_path")],
    fixture="prepare_routes",
)
