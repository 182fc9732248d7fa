"""The Mamba state at the end of a prompt is cached by copying its block, which vLLM does when it is unsafe.

It may copy the block again after the state has moved on, or swap it in a table that the runner only extends.
"""

from typing import Any

from vllm_overlay import Function, Target
from vllm_overlay_patches.compat.probes import kv_cache as probes
from vllm_overlay_patches.compat.scheduler import Request


def cache_tails_once(target: Target) -> None:
    probes.caches_the_prompts_last_state_twice.require(target)
    target.wrap("MambaManager._cache_partial_tail_block", _only_when_safe, ["self", "request", "num_tokens"])
    target.watch_subclasses("MambaManager")


def _only_when_safe(cache_tail: Function) -> Function:
    def cache_if_safe(self: Any, request: Request, num_tokens: int, *args: Any, **kwargs: Any) -> object:
        if num_tokens > request.num_prompt_tokens or _is_safe(self, request, num_tokens):
            return cache_tail(self, request, num_tokens, *args, **kwargs)
        return None

    return cache_if_safe


def _is_safe(manager: Any, request: Request, tokens: int) -> bool:
    if manager.block_size == manager.block_pool.hash_block_size:
        return True  # no hit ends inside a block
    name = request.request_id
    if request.status.name == "WAITING_FOR_REMOTE_KVS" or name in getattr(manager, "_checkpoints", ()):
        return True  # the state was loaded, or has a block of its own
    return request.num_computed_tokens < tokens and name in manager._allocated_block_reqs
