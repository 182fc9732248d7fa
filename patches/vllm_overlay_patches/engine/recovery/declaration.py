from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="engine-recovery",
    summary="after an exception or a stall in a step, the engine replays its requests and goes on serving",
    obstacle=".coverage:obstacle_in",
    hooks=[
        Hook("vllm.v1.engine.core", ".fix:supervise_engines"),
        Hook("vllm.v1.worker.worker_base", ".ranks:follow_worker_calls"),
        Hook("vllm.v1.worker.gpu_model_runner", ".rows:restore_output_tokens", optional=True),
    ],
    requires=["error-replies"],
)
