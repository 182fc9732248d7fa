"""Decides whether an engine that can be restarted can also have a standby."""

import importlib
from typing import Any

from vllm_overlay_patches.compat.config import setting
from vllm_overlay_patches.health.restart import coverage as restart

WITHOUT_RESTART = "it needs engine-restart, which is off for this engine"
_NOT_COVERED = {
    "kv_transfer_config": "a KV connector registers the cache's memory, or keeps memory of its own",
    "model_config.enable_sleep_mode": "sleep mode manages the GPU's memory itself",
    "model_config.enable_cumem_allocator": "vLLM's own allocator manages the GPU's memory",
    "weight_transfer_config": "the weights are meant to be updated",
    "model_share_config": "the weights are shared with another server",
    "parallel_config.enable_eplb": "expert load balancing rearranges the weights",
    "offload_config.uva.cpu_offload_gb": "some weights are offloaded to the CPU",
    "offload_config.prefetch.offload_group_size": "some weights are offloaded to the CPU",
}


def is_on_nvidia() -> bool:
    return bool(importlib.import_module("vllm.platforms").current_platform.is_cuda())


def obstacle_in(config: Any) -> str | None:
    if not is_on_nvidia() and config.device_config.device_type != "cpu":
        return "it needs an NVIDIA GPU or a CPU"
    if config.load_config.load_format == "ipc_cache":
        return "the weights belong to vLLM's preload daemon"
    return next((reason for path, reason in _NOT_COVERED.items() if setting(config, path)), None)


def obstacle_for_a_server(config: Any) -> str | None:
    return WITHOUT_RESTART if restart.obstacle_for_a_server(config) else obstacle_in(config)
