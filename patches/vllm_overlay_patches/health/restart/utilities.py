"""Sorts EngineCore's utility methods by the state that they leave, which a new engine would not have.

A method that is not listed, such as `collective_rpc`, might update the weights.
"""

from typing import Any

from vllm_overlay_patches.health.restart.messages import Adapter

OURS = "overlay_"
PAUSING = {"pause_scheduler", "pause_generation", "resume_scheduler", "sleep", "wake_up"}
_HARMLESS = {
    *("get_supported_tasks", "get_kv_cache_group_metadata", "get_weight_version", "compute_weight_checksums"),
    *("is_sleeping", "is_scheduler_paused", "checkpoint_state", "check_health_generate"),
    *("reset_prefix_cache", "reset_mm_cache", "reset_encoder_cache"),
    *("profile", "execute_dummy_batch", "save_sharded_state"),
    # Each request names its LoRA adapter's path, and a new engine loads the adapter from there.
    *("add_lora", "remove_lora", "list_loras"),
}


def is_harmless(method: str) -> bool:
    return method in _HARMLESS or method.startswith(OURS)


def adapter_changed_by(method: str, arguments: list[Any]) -> Adapter | None:
    if method == "add_lora":
        _, lora_id, path, *_ = arguments[0]  # a LoRARequest, which is still a list here
        return Adapter(lora_id, path)
    return Adapter(arguments[0], None) if method == "remove_lora" else None
