"""The async scheduler assumes that all drafts in flight are accepted, and moves sliding windows by them."""

from typing import Any

from vllm_overlay import Function, Target
from vllm_overlay_patches.compat.probes import kv_cache as probes
from vllm_overlay_patches.compat.scheduler import Scheduler

_WINDOWS = ("SlidingWindowManager", "ChunkedLocalAttentionManager")


def hold_windows_back(target: Target) -> None:
    probes.moves_a_window_by_unverified_drafts.require(target)
    target.after("AsyncScheduler.__init__", _share_the_requests)
    managers = target.at("vllm.v1.core.single_type_kv_cache_manager")
    for manager in _WINDOWS:
        managers.wrap(f"{manager}.remove_skipped_blocks", _held_back, ["self", "request_id"])
        managers.watch_subclasses(manager)


def _share_the_requests(_: None, scheduler: Scheduler) -> None:
    if scheduler.num_spec_tokens:
        for manager in scheduler.kv_cache_manager.coordinator.single_type_managers:
            manager._overlay_requests = scheduler.requests


def _held_back(free: Function) -> Function:
    def remove(self: object, request_id: str, total_computed_tokens: int, *args: Any, **kwargs: Any) -> Any:
        request = vars(self).get("_overlay_requests", {}).get(request_id)
        if request and request.num_output_placeholders > 1:
            total_computed_tokens -= request.num_output_placeholders - 1  # one placeholder is not a draft
        return free(self, request_id, total_computed_tokens, *args, **kwargs)

    return remove
