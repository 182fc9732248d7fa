"""One KV cache group allocates blocks for an external load while the next group's local hit is still free."""

from collections.abc import Sequence
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import kv_cache as probes

_CLAIM = "KVCacheCoordinator.allocate_new_computed_blocks"


def hold_hits_first(target: Target) -> None:
    probes.allocates_before_all_hits_are_claimed.require(target)
    target.around(_CLAIM, _holding_the_hits)


def _holding_the_hits(
    proceed: Proceed[None],
    coordinator: Any,
    new_computed_blocks: Sequence[Sequence[Any]],
    num_local_computed_tokens: int,
    num_external_computed_tokens: int,
) -> None:
    if not num_external_computed_tokens:
        return proceed()
    known, held = num_local_computed_tokens + num_external_computed_tokens, list[Any]()
    for manager, hit in zip(coordinator.single_type_managers, new_computed_blocks, strict=True):
        # Blocks that a window has left behind are counted as free, and must stay so.
        passed = manager.get_num_skipped_tokens(known) // manager.block_size
        held += (block for block in hit[max(0, passed) :] if not block.is_null)
    coordinator.block_pool.touch(held)
    try:
        return proceed()
    finally:
        coordinator.block_pool.free_blocks(held)
