from vllm_overlay_patches import Hook, PatchFolder, When

_HOMES_OF_THE_LAYER = {
    "models.qwen3_next": "0.18",
    "layers.mamba.gdn_linear_attn": "0.19-0.21",
    "layers.mamba.gdn.qwen_gdn_linear_attn": "0.22-0.27",
}

PATCH = PatchFolder(__name__).declare(
    name="gdn-gate-order",
    summary="in a mixed batch, a speculative GDN step uses its own request's gates, not another request's",
    issues=[51812],
    since="0.18.0",
    fixed_in="0.28.0",
    when=When(models="Gated DeltaNet", flags="--speculative-config"),
    prevents="wrong answer",
    hooks=[
        Hook(f"vllm.model_executor.{module}", ".fix:gather_gates", optional=True, found_in=releases)
        for module, releases in _HOMES_OF_THE_LAYER.items()
    ],
    fixture="prepare_gdn",
)
