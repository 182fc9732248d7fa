"""A state that a prompt leaves inside a block is cached by copying the block, just before the next step.

vLLM may enter the block again after that, when its state has moved on. Or it takes the request for one that
the runner has not met, and swaps the block in a table to which the runner only adds.
"""

import inspect
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.seams.spying import shadow

_CACHE_TAIL = "_cache_partial_tail_block"


def cache_tails_once(target: Target) -> None:
    source = inspect.getsource(target.find(f"MambaManager.{_CACHE_TAIL}"))
    if "num_prompt_tokens // hash_block_size" not in source:
        raise NotNeeded("the state that is cached lies before the prompt's end")
    target.after("MambaManager.__init__", _guard)


def _guard(_: None, manager: Any) -> None:
    """On the objects that need it, since the method is called for every request in every step."""
    if manager.block_size == manager.block_pool.hash_block_size:
        return
    cache_tail = getattr(manager, _CACHE_TAIL)

    def cache_if_safe(request: Any, num_tokens: int, *more: Any, **named: Any) -> object:
        is_safe = num_tokens > request.num_prompt_tokens or _is_safe(manager, request, num_tokens)
        return cache_tail(request, num_tokens, *more, **named) if is_safe else None

    shadow(manager, _CACHE_TAIL, cache_if_safe)


def _is_safe(manager: Any, request: Any, tokens: int) -> bool:
    name = request.request_id
    if request.status.name == "WAITING_FOR_REMOTE_KVS" or name in getattr(manager, "_checkpoints", ()):
        return True  # the state is a load's, or has a block of its own
    return request.num_computed_tokens < tokens and name in manager._allocated_block_reqs
