from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="request-counts",
    summary="`/metrics` counts the requests that patches refuse or contain",
    under_observe="on",
    hooks=[
        Hook("vllm.v1.core.sched.scheduler", ".fix:send_from_engine_core"),
        Hook("vllm.v1.engine.output_processor", ".fix:receive_from_engine_core"),
        Hook("vllm.v1.metrics.loggers", ".fix:register_counter"),
    ],
    kind="feature",
)
