"""With streaming input, vLLM takes an error for the end of a chunk, and answers input that is empty."""

import importlib
from collections.abc import Awaitable
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.front_end import Output, OutputProcessor
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.hook_points.outputs import PROCESS_OUTPUTS


def end_on_errors(target: Target) -> None:
    probes.continues_streaming_input_after_an_error.require(target)
    PROCESS_OUTPUTS.before(target, _end_failed_sessions)


def end_empty_inputs(target: Target) -> None:
    probes.answers_empty_streaming_input.require(target)
    target.around("AsyncLLM._add_streaming_input_request", _mark_the_queue)
    target.around("AsyncLLM._add_request", _unless_nothing_is_open)


def _end_failed_sessions(processor: OutputProcessor, engine_core_outputs: list[Output]) -> None:
    for output in engine_core_outputs:
        has_failed = output.finish_reason is not None and str(output.finish_reason) in ("error", "abort")
        if has_failed and (state := processor.request_states.get(output.request_id)):
            state.streaming_input = False


async def _mark_the_queue(proceed: Proceed[Awaitable[Any]]) -> Any:
    queue = await proceed()
    queue._overlay_turns = 0  # the task that reads the input has not started yet
    return queue


async def _unless_nothing_is_open(
    proceed: Proceed[Awaitable[None]], front_end: Any, request: Any, queue: Any
) -> None:
    if (turns := getattr(queue, "_overlay_turns", None)) is None:
        return await proceed()
    is_open = request.request_id in front_end.output_processor.request_states
    if is_open or (request.resumable and not turns):
        queue._overlay_turns += 1
        return await proceed()
    if not turns:
        queue.put(importlib.import_module("vllm.outputs").STREAM_FINISHED)
