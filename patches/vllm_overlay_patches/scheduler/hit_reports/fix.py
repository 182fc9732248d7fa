"""With decode context parallelism a block spans all ranks, but vLLM reports a hit by one rank's share."""

from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target, attached
from vllm_overlay_patches.compat.code import names_used_by

_REPORT = "emit_cached_block_events"


class _BlockSizes(dict[int, int]):
    """A pool's, by group."""


def report_whole_blocks(target: Target) -> None:
    coordinator = target.at("vllm.v1.core.kv_cache_coordinator").get("KVCacheCoordinator")
    reporter = getattr(coordinator, _REPORT, None) or target.get("KVCacheManager.get_computed_blocks")
    if not {_REPORT, "kv_cache_spec"} <= set(names_used_by(reporter)):
        raise NotNeeded("no hit is reported by a rank's share of a block")
    target.after("KVCacheManager.__init__", _note_the_sizes, watch=False)
    target.at("vllm.v1.core.block_pool").around(f"BlockPool.{_REPORT}", _by_whole_blocks)


def _note_the_sizes(_: None, cache: Any) -> None:
    for group, manager in enumerate(cache.coordinator.single_type_managers):
        attached(manager.block_pool, _BlockSizes)[group] = manager.block_size


def _by_whole_blocks(proceed: Proceed[None], pool: object, block_size: int, kv_cache_group_id: int) -> None:
    proceed(block_size=attached(pool, _BlockSizes).get(kv_cache_group_id, block_size))
