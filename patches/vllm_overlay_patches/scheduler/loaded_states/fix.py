"""A step that loads a recurrent state and goes on from it takes a block for each. vLLM checks for one."""

import inspect
from functools import partial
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
        coordinator = scheduler.kv_cache_manager.coordinator
        states = [each for each in coordinator.single_type_managers if hasattr(each, "last_state_block_idx")]
        for manager in states:
            spy_on(
                manager,
                _COUNT,
                partial(_one_more, manager, list(inspect.signature(getattr(manager, _COUNT)).parameters)),
            )


def _one_more(manager: Any, names: list[str], count: int, request_id: str, *args: Any, **kwargs: Any) -> int:
    if manager.req_to_blocks.get(request_id):
        return count
    given = dict(zip(names[1:], args, strict=False)) | kwargs
    known, local = given["total_computed_tokens"], len(given["new_computed_blocks"]) * manager.block_size
    ends_later = -(-given["num_tokens_main_model"] // manager.block_size) > -(-known // manager.block_size)
    # vLLM counts a free block that holds a hit's state, though the load passes over it.
    is_counted = any(not (each.ref_cnt or each.is_null) for each in given["new_computed_blocks"])
    return count + bool(known > local and ends_later and not (is_counted or given.get("apply_admission_cap")))
