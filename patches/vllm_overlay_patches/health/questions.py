"""Lets the API server ask EngineCore something while the engine's busy loop is blocked.

A question travels as a utility call. The engine's input thread answers it, and the loop never sees it.
"""

import asyncio
import importlib
from collections.abc import Callable, Coroutine
from typing import Any

from vllm_overlay import Proceed, Target, attached, describe
from vllm_overlay_patches.hook_points import InstanceHookPoint

_ENQUEUE = InstanceHookPoint("Queue.put_nowait")


class _Answers(dict[str, Callable[[], object]]):
    output_queue: Any


def allow(target: Target) -> None:
    """A fix calls this before any engine uses `answer`."""
    _ENQUEUE.around(target.at("queue"), _answer_at_once)


def answer(engine: Any, question: str, how: Callable[[], object]) -> None:
    """`how` must return plain data."""
    answers = attached(engine.input_queue, _Answers)
    answers[question], answers.output_queue = how, engine.output_queue
    _ENQUEUE.attach(engine.input_queue)


def _answer_at_once(enqueue: Proceed[None], input_queue: object, item: tuple[Any, Any]) -> None:
    (kind, request), answers = item, attached(input_queue, _Answers)
    if getattr(kind, "name", None) != "UTILITY" or request[2] not in answers:
        return enqueue()
    client, call, question = request[:3]
    messages = importlib.import_module("vllm.v1.engine")
    reply = messages.UtilityOutput(call)
    try:
        reply.result = messages.UtilityResult(answers[question]())
    except Exception as error:
        reply.failure_message = describe(error)
    answers.output_queue.put_nowait((client, messages.EngineCoreOutputs(utility_output=reply)))


def ask(client: Any, engine: bytes, question: str) -> asyncio.Task[Any]:
    """Do not cancel the task while the client lives. On some releases a late answer stops all outputs."""
    task = asyncio.create_task(client._call_utility_async(question, engine=engine))
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # nobody may be waiting by then
    return task


def can_be_asked(client: object) -> bool:
    return hasattr(client, "_call_utility_async") and hasattr(client, "core_engines")


def run_beside_outputs(front_end: Any, work: Coroutine[None, None, None]) -> None:
    """The task ends with the output handler. It must not refer to `AsyncLLM`, which would keep that alive."""
    task = asyncio.create_task(work)
    front_end.output_handler.add_done_callback(lambda _: task.cancel())
