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
Hits = tuple[tuple[list[Any], ...], tuple[int, ...]]


def even_out_hits(target: Target) -> None:
    if _LOOKUP not in names_used_by(target.get("Scheduler.schedule")):
        raise NotFound("the scheduler does not take each group's own hit")
    target.after("Scheduler.__init__", _note_the_connector)
    target.at("vllm.v1.core.kv_cache_coordinator").after(f"HybridKVCacheCoordinator.{_LOOKUP}", _even_out)


def _note_the_connector(_: None, scheduler: Any) -> None:
    if scheduler.connector is not None:
        scheduler.kv_cache_manager.coordinator._overlay_connector = weakref.ref(scheduler.connector)


def _even_out(hits: Hits, coordinator: Any, block_hashes: list[Any], max_cache_hit_length: int) -> Hits:
    lengths, longest = hits[1], max(hits[1])
    if min(lengths) == longest or not hasattr(coordinator, "_overlay_connector"):
        return hits
    managers = coordinator.single_type_managers
    of_attention = (
        length for length, each in zip(lengths, managers, strict=True) if not kv.is_recurrent(each.kv_cache_spec)
    )
    # By the id of a request's hashes, which are all of it that comes this way.
    unloaded = vars(coordinator).setdefault("_overlay_unloaded", weakref.WeakValueDictionary())
    if min(of_attention, default=0) < longest or id(block_hashes) in unloaded:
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
