from vllm_overlay import Hook, Patch, When

_HOMES_OF_THE_LAYER = {
    "models.qwen3_next": "0.18",
    "layers.mamba.gdn_linear_attn": "0.19-0.21",
    "layers.mamba.gdn.qwen_gdn_linear_attn": "0.22-0.27",
}

PATCH = Patch(
    name="gdn-gate-order",
    family="gdn",
    summary="in a mixed batch, a drafting request's GDN step uses its own gates, not another request's",
    upstream=("https://github.com/vllm-project/vllm/issues/51812",),
    since="0.18.0",
    fixed_in="0.28.0",
    when=When(models="Gated DeltaNet", flags="--speculative-config"),
    hooks=[
        Hook(
            f"vllm.model_executor.{module}",
            f"{__package__}.fix:gather_gates",
            optional=True,
            found_in=releases,
        )
        for module, releases in _HOMES_OF_THE_LAYER.items()
    ],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare_gdn",
)
