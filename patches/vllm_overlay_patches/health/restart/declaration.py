from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="engine-restart",
    summary="when EngineCore dies or is stuck, a new one is started and every request is replayed",
    obstacle=".coverage:obstacle_for_a_server",
    hooks=[
        Hook("vllm.v1.engine.async_llm", ".fix:replay_in_api_servers"),
        Hook("vllm.v1.engine.core", ".fix:keep_engines"),
        Hook("vllm.v1.engine.utils", ".fix:tell_engines"),
        Hook("vllm.v1.metrics.loggers", ".fix:survive_stat_loggers"),
        Hook("vllm.entrypoints.cli.serve", ".fix:allow_for_several_api_servers"),
        Hook("vllm.entrypoints.serve", ".readiness:answer_probes"),
    ],
    since="0.19.0",
    requires=["engine-death", "engine-recovery", "error-replies"],
)
