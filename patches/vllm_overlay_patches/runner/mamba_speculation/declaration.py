from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="mamba-speculation",
    summary="speculative decoding is turned off for a model whose Mamba state cannot undo a rejected draft",
    fixed_in="0.35.0",
    when=When(models="one with Mamba layers other than Gated DeltaNet", flags="--speculative-config"),
    prevents="wrong answer",
    changes="Speculative decoding is off for LFM2, Mamba and Jamba models.",
    hooks=[Hook("vllm.engine.arg_utils", ".fix:serve_without_drafts")],
    fixture="prepare_fake_gpu",
)
