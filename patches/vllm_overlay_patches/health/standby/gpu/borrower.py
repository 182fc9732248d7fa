"""The worker of a standby. It reads the serving engine's weights, and warms up on a scratch KV cache."""

from typing import Any

import torch

from vllm_overlay import Proceed, noting
from vllm_overlay_patches.health.standby import in_worker, messages
from vllm_overlay_patches.health.standby.gpu import kv_cache
from vllm_overlay_patches.health.standby.gpu.arena import BLOCK_UNIT, Arena
from vllm_overlay_patches.health.standby.gpu.deferred_loading import DeferredLoading
from vllm_overlay_patches.health.standby.gpu.shared_weights import SharedWeights


class Borrower:
    def __init__(self, worker: Any, rank: messages.Rank) -> None:
        assert rank.memory is not None
        self._worker, self._memory = worker, rank.memory
        self._descriptors = [each.detach() for each in rank.descriptors]

    def init_device(self, proceed: Proceed[None]) -> None:
        # vLLM refuses to start unless its share of the GPU is free, and the standby's share is its reserve.
        reserve, total = self._memory.reserve, self._memory.total_bytes
        config, operators_share = self._worker.cache_config, self._worker.cache_config.gpu_memory_utilization
        config.gpu_memory_utilization = (reserve.for_torch + reserve.outside_torch) / total
        proceed()
        config.gpu_memory_utilization = operators_share
        # If the reserve is too small, it is the standby that runs out of memory.
        torch.cuda.set_per_process_memory_fraction(reserve.for_torch / total)
        self._weights, self._cache = Arena(), Arena()
        sizes = [*self._memory.weight_blocks, *self._memory.cache_blocks]
        blocks = list(zip(map(self._weights.open, self._descriptors), sizes, strict=True))
        count = len(self._memory.weight_blocks)
        self._weights.map(blocks[:count], is_writable=False)
        self._cache_blocks = blocks[count:]

    def load_model(self, proceed: Proceed[None]) -> None:
        deferral = DeferredLoading(SharedWeights(self._weights, self._memory.weights), self._worker.device)
        with deferral.in_force():
            noting(in_worker.loading, deferral, proceed)
        deferral.finish(self._worker)
        torch.cuda.empty_cache()

    def measure(self, proceed: Proceed[int]) -> int:
        """With this setting, vLLM does the profile run that compiles the model, but measures nothing."""
        self._worker.cache_config.kv_cache_memory_bytes = self._memory.cache_budget
        proceed()
        torch.cuda.empty_cache()
        return self._memory.cache_budget

    def allocate_kv_cache(self, proceed: Proceed[None], kv_cache_config: Any) -> None:
        """CUDA graphs record the cache's addresses. Until the takeover, they all lead to one block."""
        arena = self._cache
        scratch = arena.create(BLOCK_UNIT), BLOCK_UNIT
        arena.map([scratch] * (sum(self._memory.cache_blocks) // BLOCK_UNIT), is_writable=True)
        with kv_cache.Placement(kv_cache_config, lambda nbytes: arena.tensor(arena.take(nbytes), nbytes)):
            proceed()

    def finish_warming_up(self) -> None:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    def take_over(self) -> None:
        """The keeper asks for this only once all the processes of the last engine are gone."""
        torch.cuda.set_per_process_memory_fraction(1.0)
        self._cache.unmap()
        self._cache.map(self._cache_blocks, is_writable=True)
        self._cache.tensor(0, self._cache.size).zero_()
        torch.cuda.synchronize()

    def allow_writes(self) -> None:
        self._weights.set_access(is_writable=True)
