"""A Protocol for `EngineCore`, and access to the steps that it has in flight."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from vllm_overlay_patches.compat.code import names_used_by
from vllm_overlay_patches.compat.config import Configured
from vllm_overlay_patches.compat.scheduler import ByClient

StepResult = tuple[ByClient | None, bool]
"""The outputs, and whether the model ran."""


class Engine(Configured, Protocol):
    scheduler: Any
    model_executor: Any
    structured_output_manager: Any
    request_block_hasher: object
    batch_queue: deque[tuple[Future[Any], Any, Future[Any]]] | None
    step_fn: Callable[[], StepResult]

    def post_step(self, model_executed: bool) -> None: ...


def steps_in_flight(engine: Engine) -> list[Any]:
    """Returns each `scheduler_output` that the workers have, and whose results are not read yet."""
    deferred = getattr(engine, "deferred_step", None)
    return [*(scheduler_output for _, scheduler_output, _ in engine.batch_queue or ()), *(deferred or ())[:1]]


def take_futures(engine: Engine) -> list[Future[Any]]:
    """Drops the steps in flight, and returns their futures, oldest first."""
    futures = []
    while engine.batch_queue:
        sampled, _, executed = engine.batch_queue.pop()
        futures += [executed, sampled]
    if deferred := getattr(engine, "deferred_step", None):
        futures.append(deferred[1])
        vars(engine)["deferred_step"] = None
    return futures


def has_its_own_process(engine: object) -> bool:
    """An engine in its own process has an `input_queue` and an `output_queue`, each served by a thread."""
    return hasattr(engine, "input_queue")


def keeps_exact_streaming_input(scheduler: Any) -> bool:
    """Older releases keep only as much of an input chunk's output as had been computed."""
    return "num_stale_output_tokens" in names_used_by(type(scheduler)._handle_stopped_request)
