from vllm_overlay_patches import Hook, When, declare

PATCH = declare(
    __name__,
    name="stale-stop-ids",
    summary="a model's further end-of-sequence tokens also stop a request in an in-process engine",
    since="0.35.0",
    when=When(models="one with several end-of-sequence tokens"),
    hooks=[Hook("vllm.sampling_params", ".fix:refresh_stop_set")],
)
