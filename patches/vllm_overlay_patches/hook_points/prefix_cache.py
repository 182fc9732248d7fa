"""The prefix cache lookup of a model with several KV cache groups."""

from vllm_overlay_patches.hook_points import HookPoint

FIND_CACHE_HIT = HookPoint("HybridKVCacheCoordinator.find_longest_cache_hit")
