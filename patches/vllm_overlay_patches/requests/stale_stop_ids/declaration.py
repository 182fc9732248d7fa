from vllm_overlay import Hook, Patch, When

PATCH = Patch(
    name="stale-stop-ids",
    family="requests",
    summary="a model's further end-of-sequence tokens also stop a request in an in-process engine",
    since="0.35.0",
    when=When(models="with several end-of-sequence tokens"),
    hooks=[Hook("vllm.sampling_params", f"{__package__}.fix:refresh_stop_set")],
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
