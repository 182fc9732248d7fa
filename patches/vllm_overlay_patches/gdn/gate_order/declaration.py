from vllm_overlay import Hook, Patch

_LAYER_MODULES = (
    "models.qwen3_next",
    "layers.mamba.gdn_linear_attn",
    "layers.mamba.gdn.qwen_gdn_linear_attn",
)

PATCH = Patch(
    name="gdn-gate-order",
    family="gdn",
    summary="in a mixed batch, a drafting request's GDN step uses its own gates, not another request's",
    upstream=("https://github.com/vllm-project/vllm/issues/51812",),
    since="0.18.0",
    fixed_in="0.28.0",
    hooks=[
        Hook(f"vllm.model_executor.{module}", f"{__package__}.fix:gather_gates", optional=True)
        for module in _LAYER_MODULES
    ],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare_gdn",
)
