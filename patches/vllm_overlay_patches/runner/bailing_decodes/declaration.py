from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="bailing-decodes",
    summary="in a batch with prefills, a Bailing linear attention decode reads its own token and state",
    since="0.17.0",
    fixed_in="0.20.0",
    when=When(models="Bailing*"),
    prevents="wrong answer",
    hooks=[Hook("vllm.model_executor.models.bailing_moe_linear", ".fix:read_decodes_from_the_front")],
    fixture="prepare_fake_gpu",
)
