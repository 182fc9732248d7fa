from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="grammar-queue",
    summary="a grammar does not wait to be compiled behind other grammars that are slow",
    issues=[53130],
    prevents="hang",
    hooks=[Hook("vllm.v1.structured_output", ".fix:pass_slow_grammars")],
)
