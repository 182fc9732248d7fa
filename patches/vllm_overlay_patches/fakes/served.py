"""vLLM's real `AsyncLLM` and engine process over a fake model, which a request can hang or crash."""

import asyncio
import contextlib
import ctypes
import gc
import itertools
import mmap
import os
import resource
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from typing import Any
from unittest import mock

import psutil
from vllm.sampling_params import SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.core import EngineCore
from vllm.v1.engine.exceptions import EngineDeadError
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from vllm_overlay_patches.fakes import core, paged_model, require
from vllm_overlay_patches.fakes.engine import call_with_known
from vllm_overlay_patches.fakes.model import encode

_injected: dict[int, tuple[Callable[[], object], int]] = {}
_names = itertools.count()


def inject(action: Callable[[], object], after_tokens: int = 0) -> int:
    """Returns a seed. Each worker does the action once, in a step of a request with that seed.

    Call this before `serving`.
    """
    _injected[seed := 1000 + len(_injected)] = action, after_tokens
    return seed


def only_once(action: Callable[[], object]) -> Callable[[], None]:
    """Returns an action that is not repeated by the workers of later engines."""
    has_happened = mmap.mmap(-1, 1)

    def act() -> None:
        if not has_happened[0]:
            has_happened[0] = 1
            action()

    return act


def be_killed() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def crash() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(1)


def block(seconds: float = 100) -> None:
    time.sleep(seconds)


def compute(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def lose_the_device() -> None:
    raise RuntimeError("CUDA error: an illegal memory access was encountered")


class Worker(paged_model.Worker):
    def __init__(self, vllm_config: Any, rank: int = 0, **_: Any) -> None:
        super().__init__(vllm_config)
        signal.set_wakeup_fd(-1)  # or its signals reach the loop that it was forked from. A server spawns it
        self.rank = rank
        self.execute_model, self._prompts = self._execute_model, dict[str, list[int]]()
        self.model_runner.tokens_of = lambda name: list(self._prompts[name])

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def next_kv_transfer_poll_time(self) -> None:
        return None

    def _execute_model(self, scheduler_output: Any) -> Any:
        for new in scheduler_output.scheduled_new_reqs:
            # engine-recovery sends a replayed request's output along, as the V1 runner needs it.
            replay = getattr(new, "_overlay_replay", None)
            self._prompts[new.req_id] = [*new.prompt_token_ids, *(replay.output if replay else ())]
        result = self.model_runner.execute_model(scheduler_output)
        for row in map(self.model_runner.rows.__getitem__, scheduler_output.num_scheduled_tokens):
            seed, generated = (
                row.request.sampling_params.seed,
                len(row.tokens) - len(row.request.prompt_token_ids),
            )
            if seed in _injected and generated >= _injected[seed][1]:
                _injected.pop(seed)[0]()
        return result


def require_an_engine() -> None:
    require(hasattr(EngineCore, "pause_scheduler"), "engine that the fake can serve with")


@contextlib.asynccontextmanager
async def serving(
    config: Any = None, executor: type = UniProcExecutor, worker: type = Worker, as_a_server: bool = False
) -> AsyncIterator[Any]:
    """Yields the `AsyncLLM` of an engine that is forked from this process.

    `as_a_server` creates it as the API server does. The executor is then the one that the config names.
    """
    config = config or core.core_config()
    require_an_engine()
    config.parallel_config.worker_cls = f"{worker.__module__}.{worker.__name__}"
    # A socket's path is limited to 107 bytes, and the temporary folder's may be longer.
    sockets = f"/proc/{os.getpid()}/fd/{os.open(tempfile.gettempdir(), os.O_RDONLY)}"
    os.environ.update(VLLM_WORKER_MULTIPROC_METHOD="fork", VLLM_RPC_BASE_PATH=sockets)
    with (
        mock.patch.object(gc, "collect"),  # vLLM's three passes at start-up take seconds
        mock.patch.object(EngineCore, "_initialize_kv_caches", core.host_kv_cache),
    ):
        front_end = AsyncLLM.from_vllm_config(config) if as_a_server else AsyncLLM(config, executor, True)
    try:
        await asyncio.wait_for(front_end.get_supported_tasks(), 60)  # a dead engine never answers
        yield front_end
    finally:
        processes = psutil.Process().children(recursive=True)
        call_with_known(front_end.shutdown, timeout=0)
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()


async def generate(
    front_end: Any, seed: int | None = None, prompt: str = "Answer:", **options: Any
) -> list[int]:
    params = SamplingParams(seed=seed, **{"max_tokens": 3, **options})
    request = {"type": "token", "prompt_token_ids": encode(prompt), "arrival_time": time.time()}
    outputs = [each async for each in front_end.generate(request, params, f"request-{next(_names)}")]
    return list(outputs[-1].outputs[0].token_ids)


async def is_healthy(front_end: Any) -> bool:
    """Answers as /health would."""
    try:
        await front_end.check_health()
    except EngineDeadError:
        return False
    return True
