"""A step that loads a Mamba state and continues from it needs two blocks, but vLLM checks for one."""

from collections.abc import Sequence
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import kv_cache as probes
from vllm_overlay_patches.compat.scheduler import Scheduler
from vllm_overlay_patches.hook_points import InstanceHookPoint, kv_connector

_COUNT_BLOCKS = InstanceHookPoint("MambaManager.get_num_blocks_to_allocate")


def count_loaded_states(target: Target) -> None:
    target.find("Scheduler._mamba_block_aligned_split")
    probes.forgets_a_loaded_states_block.require(target)
    _COUNT_BLOCKS.after(target.at("vllm.v1.core.single_type_kv_cache_manager"), _add_the_loaded_block)
    target.after("Scheduler.__init__", _remember_the_managers)
    kv_connector.after_each_lookup(target, _count_again_after_a_hit)


def _remember_the_managers(_: None, scheduler: Scheduler) -> None:
    if scheduler.connector is not None and scheduler.need_mamba_block_aligned_split:
        managers = scheduler.kv_cache_manager.coordinator.single_type_managers
        scheduler.connector._overlay_mamba = [
            each for each in managers if hasattr(each, "last_state_block_idx")
        ]


def _count_again_after_a_hit(hit: kv_connector.ExternalHit, connector: object) -> None:
    for manager in getattr(connector, "_overlay_mamba", ()) if hit[0] else ():
        _COUNT_BLOCKS.attach(manager)


def _add_the_loaded_block(
    count: int,
    manager: Any,
    request_id: str,
    new_computed_blocks: Sequence[Any],
    total_computed_tokens: int,
    num_tokens_main_model: int,
    apply_admission_cap: bool = False,
) -> int:
    if manager.req_to_blocks.get(request_id):
        _COUNT_BLOCKS.detach(manager)  # it has moved on to the running requests, which every step counts
        return count
    size = manager.block_size
    is_loaded = total_computed_tokens > len(new_computed_blocks) * size
    ends_in_a_later_block = -(-num_tokens_main_model // size) > -(-total_computed_tokens // size)
    # vLLM counts a free block that holds the local hit's state, although the load goes past it.
    is_counted = any(not (each.ref_cnt or each.is_null) for each in new_computed_blocks)
    return count + (is_loaded and ends_in_a_later_block and not (is_counted or apply_admission_cap))
