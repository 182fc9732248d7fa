"""With a KV connector, vLLM takes the longest local hit of any KV cache group for the hit of them all.

That is right only if every attention group has it, and the connector then loads a later Mamba state.
"""

import weakref
from typing import Any

from vllm_overlay import Target, attached
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Request, Scheduler
from vllm_overlay_patches.hook_points import kv_connector

_LOOKUP = "find_longest_cache_hit_per_group"
Hits = tuple[tuple[list[Any], ...], tuple[int, ...]]


class _Lookups:
    """What a scheduler's coordinator and its KV connector know of each other's lookups."""

    def __init__(self) -> None:
        self.needs_a_load = False
        """The last local hit is right only if the connector now loads a later Mamba state."""
        self.unloaded = weakref.WeakValueDictionary[int, Request]()
        """The requests for which it did not, by the id of `block_hashes`. The coordinator gets no more."""


def even_out_hits(target: Target) -> None:
    if probes.evens_out_hits_only_without_a_load.is_faulty(target):
        managers = target.at("vllm.v1.core.kv_cache_manager")
        managers.after("KVCacheManager.get_computed_blocks_for_connector", _even_out_windows)
        return
    probes.takes_the_longest_groups_hit.require(target)
    target.after("Scheduler.__init__", _share_the_lookups)
    target.at("vllm.v1.core.kv_cache_coordinator").after(f"HybridKVCacheCoordinator.{_LOOKUP}", _even_out)
    kv_connector.after_each_lookup(target, _ask_again_unless_it_loads)


def _even_out_windows(hit: tuple[Any, ...], cache: Any, request: Request) -> tuple[Any, ...]:
    """vLLM 0.27 evens out hits unless something is loaded, but a load may not fill a sliding window."""
    *_, is_uneven = hit
    if is_uneven:
        lengths = getattr(cache.coordinator, _LOOKUP)(request.block_hashes, request.num_tokens - 1)[1]
        if _attention_falls_short(cache.coordinator, lengths):
            return *cache.get_computed_blocks(request), False
    return hit


def _attention_falls_short(coordinator: Any, lengths: tuple[int, ...]) -> bool:
    groups = zip(lengths, coordinator.single_type_managers, strict=True)
    return any(length < max(lengths) and not kv.is_recurrent(each.kv_cache_spec) for length, each in groups)


def _share_the_lookups(_: None, scheduler: Scheduler) -> None:
    if scheduler.connector is not None:
        scheduler.kv_cache_manager.coordinator._overlay_lookups = attached(scheduler.connector, _Lookups)


def _even_out(hits: Hits, coordinator: Any, block_hashes: list[Any], max_cache_hit_length: int) -> Hits:
    lengths, lookups = hits[1], getattr(coordinator, "_overlay_lookups", None)
    if min(lengths) == max(lengths) or lookups is None:
        return hits
    if lookups.unloaded.pop(id(block_hashes), None) or _attention_falls_short(coordinator, lengths):
        blocks, length, *_ = coordinator.find_longest_cache_hit(block_hashes, max_cache_hit_length)
        return blocks, (length,) * len(lengths)
    lookups.needs_a_load = True
    return hits


def _ask_again_unless_it_loads(hit: kv_connector.ExternalHit, connector: object, request: Request) -> object:
    lookups = attached(connector, _Lookups)
    needs_a_load, lookups.needs_a_load = lookups.needs_a_load, False
    if not needs_a_load or hit[0] != 0:
        return hit
    lookups.unloaded[id(request.block_hashes)] = request
    return None, False
