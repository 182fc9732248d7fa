"""A step that loads a recurrent state and goes on from it takes a block for each. vLLM checks for one."""

import inspect
from collections.abc import Callable
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.compat.queues import hybrids_take_loads
from vllm_overlay_patches.seams.spying import spy_on

_COUNT = "get_num_blocks_to_allocate"


def count_loaded_states(target: Target) -> None:
    target.find("Scheduler._mamba_block_aligned_split")
    if not hybrids_take_loads():
        raise NotNeeded("this release loads no recurrent state")
    if "num_external_blocks + num_evictable" in source_of("vllm.v1.core.single_type_kv_cache_manager"):
        raise NotNeeded("the cache counts a loaded state's block")
    target.after("Scheduler.__init__", _watch_the_count)


def _watch_the_count(_: None, scheduler: Any) -> None:
    if scheduler.connector is not None and scheduler.need_mamba_block_aligned_split:
        for manager in scheduler.kv_cache_manager.coordinator.single_type_managers:
            if hasattr(manager, "last_state_block_idx"):
                spy_on(scheduler.connector, "get_num_new_matched_tokens", _Recount(manager).begin)


class _Recount:
    """From a connector's hit until the next request with blocks, since every step counts those."""

    def __init__(self, manager: Any) -> None:
        self._manager, self._names = manager, list(inspect.signature(getattr(manager, _COUNT)).parameters)
        self._end: Callable[[], None] | None = None

    def begin(self, answer: tuple[int | None, bool], *_: object, **__: object) -> object:
        if answer[0] and not self._end:
            self._end = spy_on(self._manager, _COUNT, self._correct)
        return answer

    def _correct(self, count: int, *args: Any, **kwargs: Any) -> int:
        given = dict(zip(self._names, args, strict=False)) | kwargs
        if not self._manager.req_to_blocks.get(given["request_id"]):
            return count + _lacks_a_block(self._manager, given)
        if self._end:
            self._end()
            self._end = None
        return count


def _lacks_a_block(manager: Any, given: dict[str, Any]) -> bool:
    known, local = given["total_computed_tokens"], len(given["new_computed_blocks"]) * manager.block_size
    ends_later = -(-given["num_tokens_main_model"] // manager.block_size) > -(-known // manager.block_size)
    # vLLM counts a free block that holds a hit's state, though the load passes over it.
    is_counted = any(not (each.ref_cnt or each.is_null) for each in given["new_computed_blocks"])
    return bool(known > local and ends_later and not (is_counted or given.get("apply_admission_cap")))
