"""The way from the workers' KV cache specs to the KV cache config, and back to the workers."""

from vllm_overlay_patches.hook_points import HookPoint

ASK_WORKER = HookPoint("WorkerWrapperBase.__getattr__")
COLLECT_SPECS = HookPoint("Executor.get_kv_cache_specs", watch=False)
COLLECT_LAYERS = HookPoint("Executor.get_kv_cache_layer_configs", watch=False)
MAKE_GROUPS = HookPoint("get_kv_cache_groups")
INITIALIZE_WORKER = HookPoint("WorkerWrapperBase.initialize_from_config")
