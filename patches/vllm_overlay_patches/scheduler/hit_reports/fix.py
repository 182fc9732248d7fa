"""With decode context parallelism a block spans all ranks, but KV events use one rank's block size."""

from typing import Any

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat.probes import kv_cache as probes

_REPORT = "emit_cached_block_events"


class _BlockSizes(dict[int, int]):
    """The block size of each KV cache group of one block pool."""


def report_whole_blocks(target: Target) -> None:
    probes.reports_hits_by_one_ranks_block.require(target)
    target.after("KVCacheManager.__init__", _note_the_sizes, watch=False)
    target.at("vllm.v1.core.block_pool").around(f"BlockPool.{_REPORT}", _by_whole_blocks)


def _note_the_sizes(_: None, cache: Any) -> None:
    for group, manager in enumerate(cache.coordinator.single_type_managers):
        attached(manager.block_pool, _BlockSizes)[group] = manager.block_size


def _by_whole_blocks(proceed: Proceed[None], pool: object, block_size: int, kv_cache_group_id: int) -> None:
    proceed(block_size=attached(pool, _BlockSizes).get(kv_cache_group_id, block_size))
