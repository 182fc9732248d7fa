"""In the API server, ends a request whose output cannot be built, and lets the others get theirs."""

import importlib
import inspect
from functools import partial
from types import CodeType
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.common import counters, failures
from vllm_overlay_patches.common.failures import reason_in
from vllm_overlay_patches.compat.front_end import Output, OutputProcessor
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.hook_points.outputs import PROCESS_OUTPUTS
from vllm_overlay_patches.requests.containment import blame


def guard_outputs(target: Target) -> None:
    probes.one_output_can_fail_them_all.require(target)
    code = inspect.unwrap(target.get(*PROCESS_OUTPUTS.paths)).__code__
    PROCESS_OUTPUTS.around(target, partial(_without_the_failed, code))


def _without_the_failed(
    code: CodeType, proceed: Proceed[Any], processor: OutputProcessor, engine_core_outputs: list[Output]
) -> object:
    outputs = engine_core_outputs
    done: list[object] = []
    ending = (each for each in outputs if each.finish_reason is not None)
    to_abort = [name for each in ending for name in _pass_on_refusal(processor, each)]
    while True:
        try:
            result = proceed(engine_core_outputs=outputs)
            break
        except BaseException as error:
            # What vLLM's loop had done so far is read from its frame, so the usual case costs nothing.
            frames = (each.f_locals for each in failures.frames_inside_out(error) if each.f_code is code)
            if "engine_core_output" not in (progress := next(frames, {})) or not failures.is_survivable(
                error
            ):
                raise
            culprit, built, stopped = (progress[name] for name in probes.OUTPUT_LOOP_VARIABLES)
            done += built
            to_abort += stopped + _end(processor, culprit.request_id, error, done)
            index = next(index for index, each in enumerate(outputs) if each is culprit)
            # The rest keep their places, by which vLLM may find their logprobs.
            outputs = [type(culprit)(failures.NO_REQUEST, [])] * (index + 1) + outputs[index + 1 :]
    result.request_outputs[:0] = done
    result.reqs_to_abort[:0] = to_abort
    return result


def _pass_on_refusal(processor: OutputProcessor, output: Output) -> list[str]:
    """vLLM would answer 500 to any request that the engine ends in an error."""
    state, reason = processor.request_states.get(output.request_id), reason_in(output)
    if state is None or state.queue is None or not reason.startswith(failures.CLIENTS_FAULT):
        return []
    refusal = importlib.import_module("vllm.exceptions").VLLMValidationError
    state.queue.put(refusal(reason.removeprefix(failures.CLIENTS_FAULT), parameter="structured_outputs"))
    return _forget(processor, state)


def _end(processor: OutputProcessor, request_id: str, error: BaseException, done: list[object]) -> list[str]:
    reason = blame.report(request_id, "building its output", error)
    counters.count(blame.PATCH, counters.CONTAINED)
    if (state := processor.request_states.get(request_id)) is None:  # its last output has gone out
        return [request_id]
    if state.queue is not None:
        state.queue.put(RuntimeError(reason))
    else:
        done.append(_failed_output(state, reason))
    return _forget(processor, state)


def _forget(processor: OutputProcessor, state: Any) -> list[str]:
    """Aborts the request and its sibling samples without a last output, since building one may raise."""
    parent = state.parent_req
    names = {state.request_id, *(parent.child_requests if parent else ())} & processor.request_states.keys()
    for name in names:
        processor.request_states[name].queue = None
    return list(processor.abort_requests([*names, *([parent.request_id] if parent else [])], internal=True))


def _failed_output(state: Any, reason: str) -> Any:
    outputs = importlib.import_module("vllm.outputs")
    empty = outputs.CompletionOutput(0, "", [], None, None, finish_reason="error", stop_reason=reason)
    name = (state.parent_req or state).external_req_id
    return outputs.RequestOutput(name, state.prompt, state.prompt_token_ids, None, [empty], finished=True)
