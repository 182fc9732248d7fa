"""Where a server's processes begin their work."""

from vllm_overlay_patches.hook_points import HookPoint

NEW_WORKER = HookPoint("WorkerProc.make_worker_process", watch=False)
WORKER_LOOP = HookPoint("WorkerProc.worker_busy_loop", watch=False)
OUTPUT_HANDLER = HookPoint("AsyncLLM._run_output_handler")
