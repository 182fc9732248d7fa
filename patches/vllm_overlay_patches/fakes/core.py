"""vLLM's real EngineCore and executor over a fake model, and a client that keeps what it is sent."""

import gc
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Any
from unittest import mock

from vllm.sampling_params import SamplingParams
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from vllm_overlay_patches.fakes import engine, paged_model
from vllm_overlay_patches.fakes.model import encode

MOST_STEPS = 5000


class NeverEnds(Exception):
    pass


def host_kv_cache(_: object, config: Any, block_size: int = engine.BLOCK_SIZE) -> Any:
    """Takes the place of the engine's memory profiling."""
    cache = engine.kv_cache_config(config)
    if hasattr(cache, "hash_block_size"):
        cache.hash_block_size = cache.cache_hit_alignment_tokens = block_size
    return cache


class _Core(EngineCore):
    _initialize_kv_caches = host_kv_cache


def core_config(drafts: int = 0, async_scheduling: bool = False, blocks: int = 64, **options: Any) -> Any:
    config = engine.engine_config(drafts, **options)
    config.scheduler_config.async_scheduling = async_scheduling
    config.cache_config.enable_prefix_caching, config.cache_config.num_gpu_blocks = True, blocks
    config.parallel_config.worker_cls = f"{paged_model.__name__}.Worker"
    return config


class Client:
    def __init__(self, config: Any = None) -> None:
        config = config or core_config()
        with mock.patch.object(gc, "collect"):  # vLLM's three passes at start-up take seconds
            self.core = _Core(config, UniProcExecutor, True)
        self.runner = self.core.model_executor.driver_worker.worker.model_runner
        self.runner.tokens_of = lambda name: list(self.core.scheduler.requests[name].all_token_ids)
        self.processor = engine.input_processor(config)
        self.outputs: defaultdict[str, list[Any]] = defaultdict(list)

    def arrival(self, prompt: str | Sequence[int], params: Any = None, **fields: object) -> Any:
        tokens = encode(prompt) if isinstance(prompt, str) else prompt
        arrival = engine.admit(self.processor, params or SamplingParams(max_tokens=12), tokens)
        for name, value in fields.items():
            setattr(arrival, name, value)
        return arrival

    def add(self, prompt: str | Sequence[int], params: Any = None, **fields: object) -> str:
        request, wave = self.prepare(self.arrival(prompt, params, **fields))
        self.core.add_request(request, wave)
        return str(request.request_id)

    def prepare(self, arrival: Any) -> tuple[Any, int]:
        request, wave = self.core.preprocess_add_request(arrival)
        if isinstance(grammar := getattr(request.structured_output_request, "_grammar", None), Future):
            grammar.exception()  # so that every run has the same steps
        return request, wave

    def has_work(self) -> bool:
        return bool(self.core.scheduler.has_requests() or self.core.batch_queue)

    def step(self) -> None:
        by_client, ran = self.core.step_fn()
        for batch in (by_client or {}).values():
            for output in batch.outputs:
                self.outputs[output.request_id].append(output)
        self.core.post_step(ran)

    def run(self) -> None:
        """Steps the engine only for as long as a server's busy loop would."""
        for _ in range(MOST_STEPS):
            if not self.has_work():
                return
            self.step()
            self.wait_for_grammars()
        raise NeverEnds(f"requests still wait after {MOST_STEPS} steps")

    def tokens(self, name: str) -> list[int]:
        return [token for output in self.outputs[name] for token in output.new_token_ids]

    def endings(self, name: str) -> list[str]:
        return [str(output.finish_reason) for output in self.outputs[name] if output.finished]

    def wait_for_grammars(self) -> None:
        for request in self.core.scheduler.requests.values():
            if isinstance(grammar := getattr(request.structured_output_request, "_grammar", None), Future):
                wait([grammar], timeout=0.02)
