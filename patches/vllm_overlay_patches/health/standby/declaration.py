from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="engine-standby",
    summary="a second engine is kept warmed up, and takes over at once when EngineCore dies",
    obstacle=".coverage:obstacle_for_a_server",
    hooks=[
        Hook("vllm.v1.engine.core", ".fix:keep_a_standby"),
        Hook("vllm.v1.engine.async_llm", ".fix:publish_readiness"),
        Hook("vllm.v1.worker.gpu_worker", ".fix:share_gpu_memory"),
    ],
    since="0.19.0",
    opt_in=True,
    kind="feature",
    requires=["engine-death", "engine-restart", "engine-recovery", "error-replies"],
)
