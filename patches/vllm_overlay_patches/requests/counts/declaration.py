from vllm_overlay import Hook, Patch

PATCH = Patch(
    name="request-counts",
    family="requests",
    summary="what the patches refuse or contain is counted on /metrics",
    hooks=[
        Hook("vllm.v1.core.sched.scheduler", f"{__package__}.fix:send_from_engine_core"),
        Hook("vllm.v1.engine.output_processor", f"{__package__}.fix:receive_from_engine_core"),
        Hook("vllm.v1.metrics.loggers", f"{__package__}.fix:register_counter"),
    ],
    kind="feature",
    reproduction=f"{__package__}.reproduction:CASES",
    preload="vllm_overlay_patches.stand_ins:prepare",
)
