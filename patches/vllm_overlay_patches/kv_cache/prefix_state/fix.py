"""A recurrent block is cached as the state after its last token, but holds the state at a step's end.

So a step that starts inside such a block must stop at its end. vLLM goes by `cache_config.block_size`,
which the engine has set to the smallest block of any group.
"""

import copy
import importlib
import inspect
from typing import Any

from vllm_overlay import NotFound, NotNeeded, Target
from vllm_overlay.target import Function
from vllm_overlay_patches.kv_cache import notes

_SPLIT = "Scheduler._mamba_block_aligned_split"
_SPLIT_PARAMETERS = [
    "self",
    "request",
    "num_new_tokens",
    "num_new_local_computed_tokens",
    "num_external_computed_tokens",
]
_ADD_REQUEST = "MambaHybridModelState.add_request"
_GRID = "_overlay_state_grid"


class _Grid:
    """The scheduler as its splitting should see it. Other threads read the real configuration."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        groups = scheduler.kv_cache_config.kv_cache_groups
        specs = (spec for group in groups for spec in notes.all_specs_of(group))
        blocks = (spec.block_size for spec in specs if notes.is_recurrent(spec))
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
    if not target.has(_SPLIT):
        raise NotFound(f"there is no {_SPLIT}")
    managers = importlib.import_module("vllm.v1.core.single_type_kv_cache_manager")
    if "_mid_block_states" in inspect.unwrap(managers.MambaManager.__init__).__code__.co_names:
        raise NotNeeded("a state saved in the middle of a block is never cached as the block's")
    target.wrap(_SPLIT, _on_state_blocks, _SPLIT_PARAMETERS)
    target.watch_subclasses("Scheduler")


def _on_state_blocks(stock_split: Function) -> Function:
    def _mamba_block_aligned_split(
        self: Any,
        request: Any,
        num_new_tokens: int,
        num_new_local_computed_tokens: int = 0,
        num_external_computed_tokens: int = 0,
        *args: Any,
        **kwargs: Any,
    ) -> int:
        counts = (num_new_tokens, num_new_local_computed_tokens, num_external_computed_tokens)

        def split(scheduler: Any) -> int:
            return stock_split(scheduler, request, *counts, *args, **kwargs)  # type: ignore[no-any-return]

        start = request.num_computed_tokens + num_new_local_computed_tokens + num_external_computed_tokens
        # One token crosses no block's end. The rest of such a row is drafts or padding, and must stay whole.
        if start >= request.num_tokens - 1 or not hasattr(self, "kv_cache_config"):
            return split(self)
        grid = self.__dict__.get(_GRID) or self.__dict__.setdefault(_GRID, _Grid(self))
        # Beside running requests, a step may never have room for a whole recurrent block.
        count = (split(grid) if grid.differs else 0) or split(self)
        return count if grid.stops_by_itself else min(count, -start % grid.state_block or count)

    return _mamba_block_aligned_split


def resume_from_state_block(target: Target) -> None:
    if not target.has(_ADD_REQUEST):
        raise NotFound(f"there is no {_ADD_REQUEST}")
    used = target.get(_ADD_REQUEST).__code__.co_names
    if not {"_align_mode", "_mamba_state_idx_gpu", "block_size"} <= set(used):
        raise NotNeeded("the runner finds a request's state by the recurrent block")
    target.wrap(_ADD_REQUEST, _finding_the_state_block, ["self", "req_index", "new_req_data"])


def _finding_the_state_block(stock_add: Function) -> Function:
    def add_request(self: Any, req_index: int, new_req_data: Any) -> None:
        stock_add(self, req_index, new_req_data)
        block = self.cache_config.mamba_block_size
        if self._align_mode and block != self.cache_config.block_size:
            self._mamba_state_idx_gpu[req_index].fill_((new_req_data.num_computed_tokens - 1) // block)

    return add_request
