"""Where a server's processes begin their work."""

from vllm_overlay_patches.hook_points import HookPoint

NEW_ENGINES = HookPoint("CoreEngineProcManager.__init__", watch=False)
# engine-restart forks here, so the callbacks that follow it run in the engine and not in its keeper.
ENGINE_PROCESS = HookPoint(
    "EngineCoreProc.run_engine_core", order=("engine-standby", "engine-restart"), watch=False
)
# A restarted engine skips the handshake itself, so engine-restart comes last.
HANDSHAKE = HookPoint("EngineCoreProc._perform_handshakes", order=("grammar-isolation",), watch=False)
NEW_WORKER = HookPoint("WorkerProc.make_worker_process", watch=False)
WORKER_LOOP = HookPoint("WorkerProc.worker_busy_loop", watch=False)
OUTPUT_HANDLER = HookPoint("AsyncLLM._run_output_handler")
