"""The scheduler takes all drafts in flight to be accepted, and moves the window on by them."""

from collections.abc import Callable, Mapping
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.compat.code import source_of

_WINDOWS = {"SlidingWindowManager", "ChunkedLocalAttentionManager"}


def hold_windows_back(target: Target) -> None:
    if "num_in_flight_tokens" in source_of("vllm.v1.core.kv_cache_manager"):
        raise NotNeeded("this release does not count tokens in flight")
    target.after("AsyncScheduler.__init__", _hold_back)


def _hold_back(_: None, scheduler: Any) -> None:
    """On the objects that need it, since the method is called for every request in every step."""
    for manager in scheduler.kv_cache_manager.coordinator.single_type_managers:
        if scheduler.num_spec_tokens and _WINDOWS & {each.__name__ for each in type(manager).__mro__}:
            manager.remove_skipped_blocks = _held_back(manager.remove_skipped_blocks, scheduler.requests)


def _held_back(free: Callable[..., None], requests: Mapping[str, Any]) -> Callable[..., None]:
    def remove(name: str, computed: int, *more: Any, **named: Any) -> None:
        request = requests.get(name)
        if request and request.num_output_placeholders > 1:
            computed -= request.num_output_placeholders - 1  # one of them is no draft
        if more or named:
            return free(name, computed, *more, **named)
        return free(name, computed)  # unpacking nothing is not free

    return remove
