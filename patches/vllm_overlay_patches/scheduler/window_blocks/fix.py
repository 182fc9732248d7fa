"""vLLM applies a sliding window's admission cap in every step, and so counts no block for a long request."""

from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import kv_cache as probes

_CAP = "_max_admission_blocks_per_request"


def cap_admission_alone(target: Target) -> None:
    probes.caps_a_windows_blocks_in_every_step.require(target)
    target.after("KVCacheManager.__init__", _set_the_caps_aside)
    target.around("KVCacheManager.can_fit_full_sequence", _with_the_caps)


def _set_the_caps_aside(_: None, cache: Any) -> None:
    cache._overlay_caps = [None] * len(cache.coordinator.single_type_managers)
    _swap_caps(cache)


def _with_the_caps(proceed: Proceed[bool], cache: Any) -> bool:
    _swap_caps(cache)
    try:
        return proceed()
    finally:
        _swap_caps(cache)


def _swap_caps(cache: Any) -> None:
    caps = getattr(cache, "_overlay_caps", [])  # it may be older than the patch
    for index, manager in zip(range(len(caps)), cache.coordinator.single_type_managers, strict=False):
        aside, caps[index] = caps[index], getattr(manager, _CAP)
        setattr(manager, _CAP, aside)
