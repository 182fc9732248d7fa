"""A Mamba block is cached as the state after its last token, so a prefill chunk must stop at its end.

vLLM aligns chunks by `cache_config.block_size`, which is the smallest block size of any KV cache group.
"""

import copy
from typing import Any

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat import kv
from vllm_overlay_patches.compat.probes import kv_cache as probes
from vllm_overlay_patches.compat.scheduler import Request, Scheduler
from vllm_overlay_patches.hook_points.scheduler import MAMBA_SPLIT

_ADD_REQUEST = "MambaHybridModelState.add_request"


class _Grid:
    """A view of the scheduler with the Mamba block size. Other threads read the real configuration."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        specs = kv.all_specs_in(*scheduler.kv_cache_config.kv_cache_groups)
        blocks = (spec.block_size for spec in specs if kv.is_recurrent(spec))
        self.state_block: int = max(blocks, default=scheduler.cache_config.block_size)
        # These releases stop at the end of a block by themselves, and know when they need not.
        self.stops_by_itself = hasattr(scheduler, "mamba_has_prefill_checkpoint_blocks")
        longest_step = min(
            scheduler.max_num_scheduled_tokens,
            scheduler.scheduler_config.long_prefill_token_threshold or scheduler.max_num_scheduled_tokens,
        )
        self.cache_config = copy.copy(scheduler.cache_config)
        if self.stops_by_itself or self.state_block <= longest_step:  # or else steps would round down to 0
            self.cache_config.block_size = self.state_block
        self.differs = self.cache_config.block_size != scheduler.cache_config.block_size

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scheduler, name)


def split_on_state_blocks(target: Target) -> None:
    probes.caches_states_from_inside_a_block.require(target)
    MAMBA_SPLIT.around(target, _on_state_blocks)


def _on_state_blocks(
    split: Proceed[int],
    scheduler: Scheduler,
    request: Request,
    num_new_local_computed_tokens: int,
    num_external_computed_tokens: int,
) -> int:
    start = request.num_computed_tokens + num_new_local_computed_tokens + num_external_computed_tokens
    # One token crosses no block's end. The rest of such a row is drafts or padding, and must stay whole.
    if start >= request.num_tokens - 1 or not hasattr(scheduler, "kv_cache_config"):
        return split()
    grid = attached(scheduler, _Grid, scheduler)
    # Beside running requests, a step may never have room for a whole Mamba block.
    count = (split(scheduler=grid) if grid.differs else 0) or split()
    return count if grid.stops_by_itself else min(count, -start % grid.state_block or count)


def resume_from_state_block(target: Target) -> None:
    probes.finds_a_state_by_the_smallest_block.require(target)
    target.after(_ADD_REQUEST, _find_the_state_block)


def _find_the_state_block(_: None, state: Any, req_index: int, new_req_data: Any) -> None:
    block = state.cache_config.mamba_block_size
    if state._align_mode and block != state.cache_config.block_size:
        state._mamba_state_idx_gpu[req_index].fill_((new_req_data.num_computed_tokens - 1) // block)
