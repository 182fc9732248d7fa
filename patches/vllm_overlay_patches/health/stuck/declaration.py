from vllm_overlay_patches import Hook, PatchFolder

_SUPERVISOR = ".supervisor:spare_the_other_ranks"

PATCH = PatchFolder(__name__).declare(
    name="stuck-engine",
    summary="an engine that makes no progress has its stacks logged, and is restarted or fails `/health`",
    issues=[39863, 56816],
    prevents="hang",
    under_observe="counts",
    hooks=[
        Hook("vllm.v1.engine.async_llm", ".fix:watch_engines"),
        Hook("vllm.v1.engine.core", ".fix:give_pulses"),
        Hook("vllm.v1.executor.multiproc_executor", ".fix:show_workers_stacks"),
        Hook("vllm.entrypoints.openai.dp_supervisor", _SUPERVISOR, optional=True),
        Hook("vllm.entrypoints.launchers.dp_supervisor", _SUPERVISOR, optional=True),
    ],
)
