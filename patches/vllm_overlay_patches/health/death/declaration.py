from vllm_overlay_patches import Hook, PatchFolder

_SUPERVISOR = ".supervisor:fail_supervisors"

PATCH = PatchFolder(__name__).declare(
    name="engine-death",
    summary="when EngineCore or a worker dies, the log names the cause, and a server that ends exits with 1",
    under_observe="on",
    hooks=[
        Hook("vllm.v1.engine.core", ".fix:give_last_words"),
        Hook("vllm.v1.engine.utils", ".fix:look_after_engines"),
        Hook("vllm.v1.executor.multiproc_executor", ".fix:look_after_workers"),
        Hook("vllm.entrypoints.launcher", ".exit_status:fail_servers", optional=True, found_in="-0.28"),
        Hook(
            "vllm.entrypoints.launchers.launcher",
            ".exit_status:fail_servers",
            optional=True,
            found_in="0.29-",
        ),
        Hook("vllm.entrypoints.cli.serve", ".exit_status:fail_headless_servers"),
        Hook("vllm.entrypoints.openai.dp_supervisor", _SUPERVISOR, optional=True),
        Hook("vllm.entrypoints.launchers.dp_supervisor", _SUPERVISOR, optional=True),
    ],
)
