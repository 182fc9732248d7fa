from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="shrinking-drafts",
    summary="a hybrid with prefix caching survives a step that needs fewer Mamba blocks than the one before",
    symptoms=["< len(req_blocks)"],
    issues=[43382],
    since="0.15.0",
    fixed_in="0.23.0",
    when=When(models="hybrid", flags="--speculative-config"),
    prevents="crash",
    hooks=[Hook("vllm.v1.core.single_type_kv_cache_manager", ".fix:keep_surplus_blocks")],
    fixture="prepare_fake_gpu",
)
