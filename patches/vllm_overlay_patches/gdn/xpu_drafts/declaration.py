from vllm_overlay_patches import Hook, PatchFolder, When

_LLM_SCALER = ".llm_scaler:serve_drafts"

PATCH = PatchFolder(__name__).declare(
    name="gdn-xpu-drafts",
    summary="on an XPU, GDN speculative decoding runs in a fallback, or its error names the setting to use",
    symptoms=(
        "XPU gdn_attention does not yet support 'spec_sequence_masks'",
        "spec_sequence_masks is None",
        "non_spec_state_indices_tensor must be contiguous",
    ),
    since="0.20.0",
    fixed_in="0.31.0",
    when=When(models="Gated DeltaNet", flags="--speculative-config", devices="XPU"),
    prevents="crash",
    hooks=(
        Hook("vllm._xpu_ops", ".fix:serve_drafts", optional=True, found_in="0.20-0.30"),
        Hook("vllm.model_executor.models.qwen3_next", _LLM_SCALER, optional=True, traced=True, found_in=""),
        Hook("vllm.model_executor.models.qwen3_5", _LLM_SCALER, optional=True, traced=True, found_in=""),
    ),
    fixture="prepare_gdn",
)
