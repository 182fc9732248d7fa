"""Keeps prefix caching effective when the overlay has given KV cache groups different block sizes.

A hit ends on a multiple of every block size, and needs a Mamba state that was saved exactly there.
"""

import copy
import importlib
import math
from typing import Any

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.probes import kv_cache as probes
from vllm_overlay_patches.compat.scheduler import Request, Scheduler
from vllm_overlay_patches.hook_points.prefix_cache import FIND_CACHE_HIT
from vllm_overlay_patches.hook_points.scheduler import MAMBA_SPLIT
from vllm_overlay_patches.kv_cache import notes


class _Landings:
    def __init__(self, scheduler: Scheduler) -> None:
        groups = scheduler.kv_cache_config.kv_cache_groups
        blocks = [spec.block_size for spec in kv.all_specs_in(*groups)]
        self.apart = math.lcm(*blocks)
        self.are_missed = notes.is_replanned(groups) and self.apart > min(blocks)


def save_states_where_hits_end(target: Target) -> None:
    probes.caches_states_from_inside_a_block.require(target)
    MAMBA_SPLIT.around(target, _stop_where_hits_end)


def _stop_where_hits_end(
    split: Proceed[int],
    scheduler: Scheduler,
    request: Request,
    num_new_local_computed_tokens: int,
    num_external_computed_tokens: int,
) -> int:
    """vLLM saves the state at the prompt's last Mamba block, where attention's longer blocks may not end."""
    count = split()
    start = request.num_computed_tokens + num_new_local_computed_tokens + num_external_computed_tokens
    if start >= request.num_tokens - 1 or not hasattr(scheduler, "kv_cache_config"):
        return count
    landings = attached(scheduler, _Landings, scheduler)
    if not landings.are_missed:
        return count
    last = request.num_tokens // landings.apart * landings.apart
    # With EAGLE a hit drops its last block, so the boundary before may be the last that a hit can reach.
    stops = (last - landings.apart, last) if scheduler.use_eagle else (last,)
    return min([count, *(stop - start for stop in stops if stop > start)])


def give_up_one_block(target: Target) -> None:
    probes.drops_a_block_for_each_group.require(target)
    full_attention = importlib.import_module("vllm.v1.kv_cache_interface").FullAttentionSpec

    def look_up(proceed: Proceed[Any], coordinator: Any, /, max_cache_hit_length: int) -> Any:
        """A drafter's key depends on the next token, so the match must run past the hit.

        vLLM ensures that by shortening the hit once for each kind of attention. Once is enough.
        """
        if not (coordinator.use_eagle and notes.is_replanned(coordinator.kv_cache_config.kv_cache_groups)):
            return proceed()
        whole = [group for group in coordinator.attention_groups if isinstance(group[0], full_attention)]
        if not whole:
            return proceed()
        finest = min(whole, key=lambda group: group[0].block_size)
        plain, alone = copy.copy(coordinator), copy.copy(coordinator)
        plain.use_eagle = alone.use_eagle = False
        alone.attention_groups, alone.lcm_block_size = [finest], finest[0].block_size
        matched = proceed(coordinator=alone)[1]
        return proceed(coordinator=plain, max_cache_hit_length=max(matched - 1, 0))

    FIND_CACHE_HIT.around(target, look_up)
