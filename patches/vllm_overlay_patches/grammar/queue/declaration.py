from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="grammar-queue",
    summary="a grammar does not wait to be compiled behind others that are slow",
    issues=[53130],
    hooks=[Hook("vllm.v1.structured_output", ".fix:pass_slow_grammars")],
)
