from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="pixtral-imports",
    summary="LLaVA and its relatives load beside transformers 5.17 and later, and Pixtral says what it needs",
    symptoms=["cannot import name 'PixtralRotaryEmbedding'"],
    fixed_in="0.31.0",
    when=When(models="one with images"),
    prevents="crash",
    hooks=[Hook("transformers.models.pixtral.modeling_pixtral", ".fix:hold_the_places", optional=True)],
    fixture="prepare_cuda",
)
