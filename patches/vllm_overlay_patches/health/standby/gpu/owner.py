"""The worker of an engine that loads its own weights. It puts them and its KV cache into shared memory.

If any of this fails, the engine serves without a standby.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from multiprocessing import resource_sharer
from typing import Any

import torch

from vllm_overlay import Proceed, describe
from vllm_overlay_patches.compat.runners import models_of
from vllm_overlay_patches.health import log
from vllm_overlay_patches.health.standby import fingerprints, messages
from vllm_overlay_patches.health.standby.gpu import budget, kv_cache, storages
from vllm_overlay_patches.health.standby.gpu.arena import Arena
from vllm_overlay_patches.health.standby.in_worker import Unfit

_BYTES_IN_A_BLOCK = 1 << 30
"""Weights are moved a block at a time, so that the GPU never holds two copies of the model."""
_LONGEST_POINTER_TABLE = 1 << 16


class Owner:
    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._obstacle: str | None = None
        self._weights: Arena | None = None
        self._cache: Arena | None = None
        self._offsets: dict[str, list[int]] = defaultdict(list)
        self._reserve: messages.Reserve | None = None
        self._in_use_at_start = self._largest_layer = self._cache_budget = 0

    def init_device(self, proceed: Proceed[None]) -> None:
        proceed()
        with self._or_no_standby():
            self._in_use_at_start = budget.in_use()

    def load_model(self, proceed: Proceed[None]) -> None:
        proceed()
        with self._or_no_standby():
            before = torch.cuda.memory_allocated()
            try:
                self._move_weights()
            finally:
                # vLLM's profiling sees the shared memory as memory outside torch, and would count it twice.
                self._worker.model_runner.model_memory_usage -= before - torch.cuda.memory_allocated()

    def measure(self, proceed: Proceed[int]) -> int:
        size_is_given = self._worker.cache_config.kv_cache_memory_bytes
        torch.cuda.reset_peak_memory_stats()
        self._cache_budget = proceed()
        with self._or_no_standby():
            if self._weights and not self._obstacle:
                sizes = self._in_use_at_start, self._weights.size, self._largest_layer
                self._reserve = budget.estimate(self._worker, *sizes)
                self._set_aside(sum(self._reserve), size_is_given)
        return self._cache_budget

    def allocate_kv_cache(self, proceed: Proceed[None], kv_cache_config: Any) -> None:
        with kv_cache.Placement(kv_cache_config, self._allocate):
            proceed()
        if kv_cache_config.kv_cache_tensors and not (self._cache or self._obstacle):
            self._obstacle = "this model runner allocates its KV cache in a way that is not recognised"

    def offer(self, rank: messages.Rank) -> messages.Rank:
        """This is called after the warm-up, in which some kernels still rearrange their weights."""
        if self._obstacle or not (self._weights and self._cache and self._reserve):
            raise Unfit(self._obstacle or "the model has no KV cache")
        # This engine's activations may come to need what it has given back since its profile run.
        own_growth = max(0, self._reserve.for_torch - torch.cuda.memory_reserved())
        free, total = torch.cuda.mem_get_info()
        if free - own_growth < sum(self._reserve):
            needed, spare = budget.in_words(sum(self._reserve)), budget.in_words(max(0, free - own_growth))
            raise Unfit(f"it needs {needed} of GPU memory, and {spare} are free")
        torch.cuda.synchronize()
        self._weights.set_access(is_writable=False)
        exported = [*self._weights.export(), *self._cache.export()]
        offered = tuple(map(resource_sharer.DupFd, exported))
        for each in exported:
            os.close(each)
        weight_blocks, cache_blocks = (
            [size for _, size in each.blocks] for each in (self._weights, self._cache)
        )
        memory = messages.SharedMemory(
            weight_blocks, dict(self._offsets), cache_blocks, self._cache_budget, self._reserve, total
        )
        return rank._replace(memory=memory, descriptors=offered)

    def allow_writes(self) -> None:
        if self._weights:
            self._weights.set_access(is_writable=True)

    def _move_weights(self) -> None:
        arena = self._weights = Arena()
        device, users = self._worker.device, storages.users()
        self._largest_layer = max(
            sum(each.nbytes() for each in storages.large(layer.parameters(recurse=False), device))
            for model in models_of(self._worker).values()
            for layer in model.modules()
        )
        pointers = _possible_pointers(users, device)
        unmoved = storages.large(storages.parameters_of(self._worker), device)
        unmoved = [each for each in unmoved if not _is_pointed_to(each, pointers)]
        remaining = sum(each.nbytes() for each in unmoved)
        while unmoved:
            data = fingerprints.bytes_of(unmoved.pop())
            if len(data) > arena.size - arena.used:
                torch.cuda.empty_cache()
                arena.make_room(len(data), min(remaining, _BYTES_IN_A_BLOCK))
            offset = arena.take(len(data))
            shared = arena.tensor(offset, len(data)).copy_(data)
            storages.move(users.pop(data.untyped_storage()), shared)
            self._offsets[fingerprints.of_bytes(shared)].append(offset)
            remaining -= len(data)
            del data
        torch.cuda.empty_cache()

    def _set_aside(self, needed: int, size_is_given: bool) -> None:
        if size_is_given:
            source = "beside the KV cache of --kv-cache-memory-bytes"
        elif needed > self._cache_budget / 2:
            sizes = budget.in_words(needed), budget.in_words(self._cache_budget)
            raise Unfit("it needs {} of GPU memory, which is over half of the KV cache's {}".format(*sizes))
        else:
            self._cache_budget -= needed
            source = f"which leaves {budget.in_words(self._cache_budget)} for the KV cache"
        log.logger.info(
            "vllm-overlay: the standby is given %s of GPU memory, %s", budget.in_words(needed), source
        )

    def _allocate(self, nbytes: int) -> torch.Tensor | None:
        with self._or_no_standby():
            if not self._obstacle:
                arena = self._cache = self._cache or Arena()
                torch.cuda.empty_cache()  # torch would do so before it ran out of memory
                arena.make_room(nbytes)
                return arena.tensor(arena.take(nbytes), nbytes)
        return None

    @contextlib.contextmanager
    def _or_no_standby(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            words = (
                str(error) if isinstance(error, Unfit) else f"GPU memory cannot be shared: {describe(error)}"
            )
            self._obstacle = self._obstacle or words


def _possible_pointers(
    users: dict[storages.Storage, list[torch.Tensor]], device: torch.device
) -> torch.Tensor:
    """A grouped kernel may be given a table of its weights' addresses, which would not follow a move."""
    tables = [
        each.detach().flatten().view(torch.int64).cpu()
        for tensors in users.values()
        for each in tensors
        if each.dtype in (torch.int64, torch.uint64) and each.device == device
        if 0 < each.numel() <= _LONGEST_POINTER_TABLE
    ]
    return torch.cat([torch.zeros(1, dtype=torch.int64, device="cpu"), *tables]).unique()


def _is_pointed_to(storage: storages.Storage, pointers: torch.Tensor) -> bool:
    start = storage.data_ptr()
    return bool(((pointers >= start) & (pointers < start + storage.nbytes())).any())
