from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="gdn-xpu-takeover",
    summary="on an XPU, every speculative GDN step runs in the fallback, so mixed and ragged batches work",
    symptoms=(
        "does not support spec-decode and non-spec",
        "spec_token == num_spec_decodes * (num_speculative_tokens + 1)",
    ),
    issues=[53928, 54740],
    since="0.23.0",
    fixed_in="0.31.0",
    opt_in=True,
    when=When(models="Gated DeltaNet", flags="--speculative-config", devices="XPU"),
    prevents="crash",
    hooks=(Hook("vllm._xpu_ops", ".fix:take_over_drafts", optional=True),),
    fixture="prepare_gdn",
)
