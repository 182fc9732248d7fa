from vllm_overlay_patches import Hook, PatchFolder, When

PATCH = PatchFolder(__name__).declare(
    name="stale-stop-ids",
    summary="all of a model's EOS tokens stop a request, also when the engine runs in the caller's process",
    since="0.35.0",
    when=When(models="one with several end-of-sequence tokens"),
    prevents="wrong answer",
    hooks=[Hook("vllm.sampling_params", ".fix:refresh_stop_set")],
)
