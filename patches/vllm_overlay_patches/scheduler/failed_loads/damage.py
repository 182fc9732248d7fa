"""Finds the requests that have read a block which failed to load, and the blocks they have since written."""

from collections.abc import Iterator, Sequence
from typing import Any

from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.scheduler import Scheduler
from vllm_overlay_patches.hook_points import in_flight

Tables = Sequence[Sequence[int]]
"""A request's block ids in each group."""
BEING_READ = "_overlay_being_read"
_NULL_BLOCK = 0


def spread(scheduler: Scheduler, invalid: set[int]) -> tuple[list[str], set[int]]:
    sizes = [each.block_size for each in scheduler.kv_cache_manager.coordinator.single_type_managers]
    unspoilt, spoilt = [*_held(scheduler), *_given_in_flight(scheduler)], invalid - {_NULL_BLOCK}
    names: list[str] = []
    copies = [
        each
        for scheduler_output in _in_flight(scheduler)
        for each in getattr(scheduler_output, "kv_cache_block_copies", None) or ()
    ]
    while True:
        for copy in copies:  # these copy a block in which a prefix cache hit ends
            if copy.src_block_id in spoilt:
                spoilt.add(copy.dst_block_id)
        if not (found := [each for each in unspoilt if not all(map(spoilt.isdisjoint, each[1]))]):
            return list(dict.fromkeys(names)), spoilt
        unspoilt = [each for each in unspoilt if each not in found]
        for name, tables in found:
            groups = list(zip(sizes, tables, strict=True))
            first = min(at * size for size, ids in groups for at, block in enumerate(ids) if block in spoilt)
            spoilt |= {block for size, ids in groups for block in ids[first // size :]} - {_NULL_BLOCK}
            names.append(name)


def _in_flight(scheduler: Scheduler) -> Iterator[Any]:
    return filter(None, (vars(scheduler).get(BEING_READ), *in_flight.of(scheduler).unread.values()))


def _held(scheduler: Scheduler) -> Iterator[tuple[str, Tables]]:
    for name, request in scheduler.requests.items():
        yield (
            name,
            [[block.block_id for block in blocks] for _, blocks in queues.blocks_of(scheduler, request)],
        )


def _given_in_flight(scheduler: Scheduler) -> list[tuple[str, Tables]]:
    """Returns the block tables of steps in flight. The requests may have freed those blocks since."""
    given: list[tuple[str, Tables]] = []
    latest: dict[str, list[list[int]]] = {}
    for scheduler_output in _in_flight(scheduler):
        cached = scheduler_output.scheduled_cached_reqs
        resumed = getattr(cached, "resumed_req_ids", ())
        starts = [(each.req_id, each.block_ids) for each in scheduler_output.scheduled_new_reqs]
        for name, more in zip(cached.req_ids, cached.new_block_ids, strict=True):
            if name in resumed:
                starts.append((name, more))
            for table, ids in zip(latest.get(name, ()), () if name in resumed else more or (), strict=False):
                table += ids
        for name, tables in starts:
            latest[name] = list(map(list, tables))
            given.append((name, latest[name]))
    return given
