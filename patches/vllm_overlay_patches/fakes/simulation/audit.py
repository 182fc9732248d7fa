"""Finds a wrong block in the prefix cache without waiting for a request to hit it."""

from collections.abc import Iterable
from typing import Any

from vllm.v1.core import kv_cache_utils

from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.fakes.simulation import language
from vllm_overlay_patches.fakes.simulation.history import RECURRENT
from vllm_overlay_patches.fakes.simulation.runner import adapter_of, pictures_of


def has_a_wrong_block(core: Any, requests: Iterable[Any]) -> bool:
    runner, right = core.model_executor.runner, dict[bytes, tuple[int, int]]()
    unit = queues.hash_block_size(core.scheduler)
    for request in (each for each in requests if each.num_computed_tokens or each.num_preemptions):
        states = language.states(
            language.embedded(request.all_token_ids[:], pictures_of(request)), adapter_of(request)
        )
        right.update(zip(request.block_hashes, list(enumerate(states))[unit - 1 :: unit], strict=False))
    for block in core.scheduler.kv_cache_manager.block_pool.blocks:
        if block.block_hash is not None and (
            end := right.get(kv_cache_utils.get_block_hash(block.block_hash))
        ):
            group = kv_cache_utils.get_group_id(block.block_hash)
            (kind, size), (position, state) = runner.groups[group], end
            slot = 0 if kind == RECURRENT else position % size  # a prompt's hash may end inside a block
            if not runner.memory.holds(group, [block.block_id], slot, [state]):
                return True
    return False
