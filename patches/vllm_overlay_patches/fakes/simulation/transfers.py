"""The workers' side of KV connectors, and a remote cache whose loads may be late or fail."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.v1.outputs import KVConnectorOutput

from vllm_overlay_patches.compat.kv import all_specs_in
from vllm_overlay_patches.fakes.simulation import language
from vllm_overlay_patches.fakes.simulation.history import BLOCK, FULL, RECURRENT, SECOND, Load, Setup
from vllm_overlay_patches.fakes.simulation.memory import Memory
from vllm_overlay_patches.fakes.simulation.runner import Runner, adapter_of, pictures_of


@dataclass
class _Transfer:
    name: str
    load: Load
    tables: tuple[list[int], ...]
    start: int
    states: list[int]
    steps_left: int


@dataclass
class _Parcel:
    tables: tuple[list[int], ...]
    states: list[int]
    steps_left: int


class RemoteCache(base.KVConnectorBase_V1, base.SupportsHMA):
    """Both sides of the connector are one object, since the simulation has one process."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any = None) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._unit = max(spec.block_size for spec in all_specs_in(*kv_cache_config.kv_cache_groups))
        self.offers: dict[str, Load] = {}
        self._lookups: dict[str, int] = {}
        self._local: dict[str, int] = {}
        self._transfers: list[_Transfer] = []
        self.to_send: dict[str, int] = {}
        self._sending: dict[str, _Parcel] = {}
        self.spoilt: list[str] = []

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int | None, bool]:
        name = request.request_id
        if (load := self.offers.get(name)) is None:
            return 0, False
        self._lookups[name], self._local[name] = self._lookups.get(name, 0) + 1, num_computed_tokens
        if self._lookups[name] < load.lookups:
            return None, False
        unit = 1 if load.is_exact else self._unit
        found = max(0, min(load.tokens, request.num_tokens - 1) // unit * unit - num_computed_tokens)
        return found, bool(found) and load.steps is not None

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        if (load := self.offers.pop(request.request_id, None)) and num_external_tokens:
            start = self._local[request.request_id]
            values = language.embedded(request.all_token_ids[:], pictures_of(request))
            states = language.states(values[: start + num_external_tokens], adapter_of(request))
            self._transfers.append(
                _Transfer(request.request_id, load, blocks.get_block_ids(), start, states, load.steps or 1)
            )

    def build_connector_meta(self, scheduler_output: Any) -> Any:
        return base.KVConnectorMetadata()

    def request_finished_all_groups(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        steps = self.to_send.pop(request.request_id, 0)
        if not steps or request.status.name not in ("FINISHED_STOPPED", "FINISHED_LENGTH_CAPPED"):
            return False, None
        values = language.embedded(request.prompt_token_ids, pictures_of(request))
        self._sending[request.request_id] = _Parcel(
            block_ids, language.states(values, adapter_of(request)), steps
        )
        return True, None

    def save(self, *_: object) -> None:
        """It is only read."""

    def move(self, _: Any, runner: Runner) -> Any:
        output = KVConnectorOutput(finished_recving=set(), finished_sending=set())
        for transfer in self._transfers:
            transfer.steps_left -= 1
            if not transfer.steps_left:
                output.invalid_block_ids.update(_land(transfer, runner))
                output.finished_recving.update([transfer.name] if transfer.load.steps else [])
        self._transfers = [each for each in self._transfers if each.steps_left]
        for name, parcel in list(self._sending.items()):
            parcel.steps_left -= 1
            if not parcel.steps_left:
                output.finished_sending.add(name)
                self.spoilt += [name] * (not _is_whole(self._sending.pop(name), runner))
        return output


RemoteCache.__abstractmethods__ = frozenset()  # the rest are for a real worker


def _land(transfer: _Transfer, runner: Runner) -> Iterator[int]:
    """Yields the blocks that it fails to fill."""
    start, states, bad = transfer.start, transfer.states, transfer.load.bad_block
    for group, ((kind, size), table) in enumerate(zip(runner.groups, transfer.tables, strict=True)):
        indices = range(start // size, -(-len(states) // size))
        for index in indices[-1:] if kind == RECURRENT else indices:
            part = states[-1:] if kind == RECURRENT else states[index * size :][:size]
            if table[index] and bad is not None and index == indices[bad % len(indices)]:
                runner.memory.pop(table[index], None)
                yield table[index]
            elif table[index]:
                runner.memory.write(group, [table[index]], 0, part)


def _is_whole(parcel: _Parcel, runner: Runner) -> bool:
    groups = enumerate(zip(runner.groups, parcel.tables, strict=True))
    return all(
        runner.memory.holds(group, table, 0, parcel.states)
        for group, ((kind, _), table) in groups
        if kind in (FULL, SECOND)
    )


class Offloader:
    """For vLLM's own OffloadingConnector. As in its worker, a store waits for the start of the next step."""

    def __init__(self, setup: Setup) -> None:
        self._host = Memory()
        self._parts = cast(int, dict(setup.offloading).get("block_size", BLOCK)) // BLOCK
        """This many device blocks make one host block."""
        self._stores: dict[Any, tuple[Any, Any]] = {}
        self._just_saved: list[Any] = []
        self._have_stored: set[str] = set()

    def save(self, scheduler_output: Any, runner: Runner) -> None:
        """Before new blocks are cleared, as on the V1 runner, and on V2 with unsaved-blocks."""
        jobs, due = scheduler_output.kv_connector_metadata, self._stores
        if hasattr(jobs, "store_jobs"):
            self._stores = _ends_of(jobs.store_jobs)
            due.update(
                (job, self._stores.pop(job)) for job in jobs.jobs_to_flush or () if job in self._stores
            )
        else:
            self._stores = dict(jobs.reqs_to_store)
        for device, host in due.values():
            self._host.copy_from(runner.memory, *self._pair(device, host))
        self._just_saved = list(due)

    def move(self, scheduler_output: Any, runner: Runner) -> Any:
        jobs = scheduler_output.kv_connector_metadata
        if not hasattr(jobs, "load_jobs"):
            self._load(jobs.reqs_to_load, runner)
            self._have_stored.update(self._stores)
            ended = self._have_stored.intersection(scheduler_output.finished_req_ids)
            return KVConnectorOutput(finished_sending=ended, finished_recving=set(jobs.reqs_to_load))
        self._load(_ends_of(jobs.load_jobs), runner)
        from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata

        done = OffloadingWorkerMetadata(dict.fromkeys([*self._just_saved, *jobs.load_jobs], 1))
        if hasattr(done, "ready_ranks"):
            done.ready_ranks = {0}
        loaded = {each.req_id for each in jobs.load_jobs.values() if not getattr(each, "sync", False)}
        return KVConnectorOutput(finished_recving=loaded, kv_connector_worker_meta=done)

    def _load(self, jobs: dict[Any, Any], runner: Runner) -> None:
        for host, device in jobs.values():
            runner.memory.copy_from(self._host, *reversed(self._pair(device, host)))

    def _pair(self, device: Any, host: Any) -> tuple[list[int], list[int]]:
        """The device's blocks, and the parts of the host's that match them."""
        parts, whole = list[int](), map(int, host.block_ids)
        for count, first in zip(
            device.group_sizes, device.block_indices or itertools.repeat(0), strict=False
        ):
            skipped = first % self._parts if count else 0
            blocks = itertools.islice(whole, -(-(skipped + count) // self._parts))
            parts += [block * self._parts + at for block in blocks for at in range(self._parts)][skipped:][
                :count
            ]
        return list(map(int, device.block_ids)), parts


def _ends_of(jobs: dict[Any, Any]) -> dict[Any, tuple[Any, Any]]:
    return {
        job: getattr(each, "transfer_spec", None) or (each.src_spec, each.dst_spec)
        for job, each in jobs.items()
    }
