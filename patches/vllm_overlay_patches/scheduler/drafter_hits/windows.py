"""For a drafter a window's hit gives up its last block. vLLM asserts if other groups have longer blocks."""

from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.code import source_of

Hit = tuple[list[Any], ...]


def shorten_window_hits(target: Target) -> None:
    if "is not compatible with eagle now" not in source_of(target.module.__name__):
        raise NotNeeded("a window's hit is shortened to where every group's may end")
    queues.require_known(target)
    target.around("SlidingWindowManager.find_longest_cache_hit", _the_hit_before_the_longest, watch=False)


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
