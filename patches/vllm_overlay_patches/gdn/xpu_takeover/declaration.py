from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="gdn-xpu-takeover",
    family="gdn",
    summary="on an XPU, every GDN step with drafts runs in torch, so mixed and ragged batches work",
    symptoms=(
        "does not support spec-decode and non-spec",
        "spec_token == num_spec_decodes * (num_speculative_tokens + 1)",
    ),
    upstream=(
        "https://github.com/vllm-project/vllm/issues/53928",
        "https://github.com/vllm-project/vllm/issues/54740",
    ),
    since="0.23.0",
    fixed_in="0.31.0",
    opt_in=True,
    when=When(models="Gated DeltaNet", flags="--speculative-config", devices="XPU"),
    hooks=(Hook("vllm._xpu_ops", f"{__package__}.fix:take_over_drafts", optional=True),),
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare_gdn",
)
