from vllm_overlay_patches import Hook, PatchFolder

PATCH = PatchFolder(__name__).declare(
    name="crash-reports",
    summary="each death, freeze and recovery leaves a report that holds nothing of what requests say",
    under_observe="on",
    hooks=[
        Hook("vllm.v1.engine.core", ".fix:report_for_engines"),
        Hook("vllm.v1.engine.utils", ".fix:keep_engines_history"),
        Hook("vllm.v1.executor.multiproc_executor", ".worker_errors:hear_of_workers_errors"),
    ],
    kind="feature",
    requires="engine-death",
)
