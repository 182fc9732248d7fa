"""For a drafter a window's hit gives up its last block.

If other groups have longer blocks, vLLM asserts, or gives up more, and so has no whole window left.
"""

from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.code import source_of, takes

_LOOKUP = "SlidingWindowManager.find_longest_cache_hit"
Hit = tuple[list[Any], ...]


def shorten_window_hits(target: Target) -> None:
    looks_further = "eagle_verified" in source_of("vllm.v1.core.kv_cache_coordinator")
    if looks_further or not takes(target.find(_LOOKUP), "use_eagle"):
        raise NotNeeded("a window's hit is shortened to where every group's may end")
    queues.require_known(target)
    target.around(_LOOKUP, _the_hit_before_the_longest, watch=False)


def _the_hit_before_the_longest(
    look_up: Proceed[Hit],
    _: type,
    max_length: int,
    kv_cache_spec: Any,
    use_eagle: bool,
    alignment_tokens: int,
) -> Hit:
    """Looked up anew, since it needs a whole window of its own."""
    if not use_eagle or kv_cache_spec.block_size == alignment_tokens:
        return look_up()
    longest = len(look_up(use_eagle=False)[0]) * kv_cache_spec.block_size
    return look_up(use_eagle=False, max_length=max(0, longest - 1))
