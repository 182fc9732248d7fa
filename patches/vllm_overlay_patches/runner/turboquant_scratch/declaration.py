from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="turboquant-scratch",
    summary="TurboQuant serves a batch for which the locked workspace is too small",
    issues=[42808],
    since="0.21.0",
    fixed_in="0.24.0",
    symptoms=["Workspace is locked but allocation from 'turboquant_attn.py"],
    when=When(flags="--kv-cache-dtype=turboquant*"),
    prevents="crash",
    hooks=[Hook("vllm.v1.attention.backends.turboquant_attn", ".fix:lend_scratch", optional=True)],
)
