"""A KV cache plan's way from the workers' reports, through the planner, and back to the workers."""

from vllm_overlay_patches.seams import Seam

ASK_WORKER = Seam("WorkerWrapperBase.__getattr__", stages=("note kernels",))
COLLECT_SPECS = Seam("Executor.get_kv_cache_specs", stages=("note silence",), watch=False)
COLLECT_LAYERS = Seam("Executor.get_kv_cache_layer_configs", stages=("note silence",), watch=False)
PLAN = Seam("get_kv_cache_groups", stages=("replan",))
ADOPT = Seam("WorkerWrapperBase.initialize_from_config", stages=("take blocks",))
