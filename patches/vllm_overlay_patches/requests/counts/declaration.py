from vllm_overlay_patches import Hook, declare

PATCH = declare(
    __name__,
    name="request-counts",
    summary="what the patches refuse or contain is counted on /metrics",
    hooks=[
        Hook("vllm.v1.core.sched.scheduler", ".fix:send_from_engine_core"),
        Hook("vllm.v1.engine.output_processor", ".fix:receive_from_engine_core"),
        Hook("vllm.v1.metrics.loggers", ".fix:register_counter"),
    ],
    kind="feature",
)
