from vllm_overlay import Hook, Patch, When

_LLM_SCALER = f"{__package__}.llm_scaler:serve_drafts"

PATCH = Patch(
    name="gdn-xpu-drafts",
    family="gdn",
    summary="on an XPU, drafts that GDN cannot take go to a torch fallback, or the refusal names its switch",
    symptoms=(
        "XPU gdn_attention does not yet support 'spec_sequence_masks'",
        "spec_sequence_masks is None",
        "non_spec_state_indices_tensor must be contiguous",
    ),
    since="0.20.0",
    fixed_in="0.31.0",
    when=When(models="Gated DeltaNet", flags="--speculative-config", devices="XPU"),
    hooks=(
        Hook("vllm._xpu_ops", f"{__package__}.fix:serve_drafts", optional=True, found_in="0.20-0.30"),
        Hook("vllm.model_executor.models.qwen3_next", _LLM_SCALER, optional=True, traced=True),
        Hook("vllm.model_executor.models.qwen3_5", _LLM_SCALER, optional=True, traced=True),
    ),
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare_gdn",
)
