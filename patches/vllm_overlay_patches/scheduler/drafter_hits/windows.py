"""With EAGLE a sliding window's hit drops its last block, which goes wrong beside longer blocks."""

from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import kv_cache as probes
from vllm_overlay_patches.compat.probes import scheduler as scheduler_probes

_LOOKUP = "SlidingWindowManager.find_longest_cache_hit"
Hit = tuple[list[Any], ...]


def shorten_window_hits(target: Target) -> None:
    probes.drops_a_windows_block_for_eagle.require(target)
    scheduler_probes.is_a_tested_scheduler.require(target)
    target.around(_LOOKUP, _the_hit_before_the_longest, watch=False)


def _the_hit_before_the_longest(
    look_up: Proceed[Hit],
    _: type,
    max_length: int,
    kv_cache_spec: Any,
    use_eagle: bool,
    alignment_tokens: int,
) -> Hit:
    """The shorter hit is looked up again, since it needs a whole window of its own."""
    if not use_eagle or kv_cache_spec.block_size == alignment_tokens:
        return look_up()
    longest = len(look_up(use_eagle=False)[0]) * kv_cache_spec.block_size
    return look_up(use_eagle=False, max_length=max(0, longest - 1))
