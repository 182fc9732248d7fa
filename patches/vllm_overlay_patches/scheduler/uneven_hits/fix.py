"""With a connector, vLLM looks each group up alone, and takes the longest hit for that of all.

That holds only if all attention has the longest, and the connector then loads a later recurrent state.
"""

import weakref
from typing import Any

from vllm_overlay import NotFound, Target
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.code import names_used_by
from vllm_overlay_patches.seams.spying import spy_on

_LOOKUP = "find_longest_cache_hit_per_group"
_FOR_CONNECTOR = "get_computed_blocks_for_connector"
Hits = tuple[tuple[list[Any], ...], tuple[int, ...]]


def even_out_hits(target: Target) -> None:
    used = names_used_by(target.get("Scheduler.schedule"))
    if _FOR_CONNECTOR in used:
        target.at("vllm.v1.core.kv_cache_manager").after(
            f"KVCacheManager.{_FOR_CONNECTOR}", _even_out_windows
        )
        return
    if _LOOKUP not in used:
        raise NotFound("the scheduler does not take each group's own hit for every connector")
    target.after("Scheduler.__init__", _note_the_connector)
    target.at("vllm.v1.core.kv_cache_coordinator").after(f"HybridKVCacheCoordinator.{_LOOKUP}", _even_out)


def _even_out_windows(hit: tuple[Any, ...], cache: Any, request: Any) -> tuple[Any, ...]:
    """This release evens hits out by itself, unless something is loaded. That may not fill a window."""
    *_, is_uneven = hit
    if is_uneven:
        lengths = getattr(cache.coordinator, _LOOKUP)(request.block_hashes, request.num_tokens - 1)[1]
        if _attention_falls_short(cache.coordinator, lengths):
            return *cache.get_computed_blocks(request), False
    return hit


def _attention_falls_short(coordinator: Any, lengths: tuple[int, ...]) -> bool:
    groups = zip(lengths, coordinator.single_type_managers, strict=True)
    return any(length < max(lengths) and not kv.is_recurrent(each.kv_cache_spec) for length, each in groups)


def _note_the_connector(_: None, scheduler: Any) -> None:
    if scheduler.connector is not None:
        scheduler.kv_cache_manager.coordinator._overlay_connector = weakref.ref(scheduler.connector)


def _even_out(hits: Hits, coordinator: Any, block_hashes: list[Any], max_cache_hit_length: int) -> Hits:
    lengths = hits[1]
    if min(lengths) == max(lengths) or not hasattr(coordinator, "_overlay_connector"):
        return hits
    # By the id of a request's hashes, which are all of it that comes this way.
    unloaded = vars(coordinator).setdefault("_overlay_unloaded", weakref.WeakValueDictionary())
    if _attention_falls_short(coordinator, lengths) or id(block_hashes) in unloaded:
        unloaded.pop(id(block_hashes), None)
        blocks, length, *_ = coordinator.find_longest_cache_hit(block_hashes, max_cache_hit_length)
        return blocks, (length,) * len(lengths)

    def ask_again_unless_it_loads(
        answer: tuple[int | None, bool], request: Any, *_: object
    ) -> tuple[int | None, bool]:
        stop()
        if answer[0] != 0:
            return answer
        unloaded[id(block_hashes)] = request
        return None, False

    stop = spy_on(coordinator._overlay_connector(), "get_num_new_matched_tokens", ask_again_unless_it_loads)
    return hits
