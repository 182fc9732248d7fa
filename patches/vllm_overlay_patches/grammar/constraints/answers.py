"""Validates a finished answer in the API server, before its client is told that it has finished."""

import importlib
import json
import time
from dataclasses import dataclass
from typing import Any

from vllm_overlay import Target, noting, warn_once
from vllm_overlay_patches.common import counters, failures
from vllm_overlay_patches.compat import reasoning
from vllm_overlay_patches.compat.front_end import AdmittedRequest, InputProcessor, OutputProcessor
from vllm_overlay_patches.hook_points import admission
from vllm_overlay_patches.hook_points.outputs import PROCESS_OUTPUTS

PATCH = "grammar-constraints"
# Validation holds up the event loop. Ordinary answers take about a hundredth of this.
_SECONDS_FOR_EACH_ANSWER, _SECONDS_FOR_EACH_TOKEN = 0.25, 1e-4
_CONFIG, _EXPECTED = "_overlay_structured_outputs_config", "_overlay_expected_answer"


@dataclass
class _Expected:
    """What validation needs of a request. The request itself is not kept, since it may hold images."""

    constraint: Any
    reasoning_ended: bool | None
    parser_options: dict[str, Any]


def note_the_reasoning_parser(target: Target) -> None:
    admission.REQUEST.after(target, _note_the_config)


def validate_finished_answers(target: Target) -> None:
    target.after("OutputProcessor.add_request", _expect)
    PROCESS_OUTPUTS.before(target, _fail_invalid_answers)


def _note_the_config(request: AdmittedRequest, processor: InputProcessor) -> None:
    """The output processor is not given the server's configuration."""
    constraint = getattr(request.sampling_params, "structured_outputs", None)
    if constraint is not None and (constraint.json or constraint.structural_tag):
        setattr(constraint, _CONFIG, processor.vllm_config.structured_outputs_config)
        # This is imported now, since importing it at the end of the first answer would hold up every stream.
        importlib.import_module(f"{__package__}.tags")


def _expect(_: None, processor: OutputProcessor, request: Any) -> None:
    constraint = getattr(request.sampling_params, "structured_outputs", None)
    # The chunks of streaming input share one `RequestState`, although each has its own constraint.
    if hasattr(constraint, _CONFIG) and not getattr(request, "resumable", False):
        options = getattr(request, "reasoning_parser_kwargs", None) or {}
        expected = _Expected(constraint, getattr(request, "reasoning_ended", None), options)
        setattr(processor.request_states[request.request_id], _EXPECTED, expected)


def _fail_invalid_answers(processor: OutputProcessor, engine_core_outputs: list[Any]) -> None:
    for output in engine_core_outputs:
        if output.finish_reason is None or str(output.finish_reason) != "stop":
            continue
        state = processor.request_states.get(output.request_id)
        if hasattr(state, _EXPECTED) and (violation := _violation_in(processor.tokenizer, state, output)):
            counters.count(PATCH, counters.CONTAINED)
            output.finish_reason = type(output.finish_reason).ERROR
            output.stop_reason = f"{failures.INVALID_ANSWER}{violation}"


def _violation_in(tokenizer: Any, state: Any, output: Any) -> str | None:
    from vllm_overlay_patches.grammar.constraints import validation

    tokens = [*state.detokenizer.output_token_ids, *output.new_token_ids][:-1]  # the last is the stop token
    deadline = time.thread_time() + _SECONDS_FOR_EACH_ANSWER + len(tokens) * _SECONDS_FOR_EACH_TOKEN
    try:
        return noting(validation.deadline, deadline, lambda: _validate(tokenizer, state, tokens, output))
    except Exception as error:  # only an answer that is known to be wrong is withheld
        warn_once(f"{PATCH} could not validate an answer, and sent it as on stock: {type(error).__name__}")
        return None


def _validate(tokenizer: Any, state: Any, tokens: list[int], output: Any) -> str | None:
    from vllm_overlay_patches.grammar.constraints import tags, validation

    expected: _Expected = getattr(state, _EXPECTED)
    constraint, start = expected.constraint, 0
    if parser := reasoning.parser_for(getattr(constraint, _CONFIG), tokenizer, expected.parser_options):
        prompt = state.prompt_token_ids or []
        start = reasoning.length_of(parser, prompt, tokens, expected.reasoning_ended)
    if constraint.structural_tag:
        # The token that ends the reasoning may also be the one that begins a tool call.
        text = tokenizer.decode(tokens[max(0, start - 1) :], skip_special_tokens=False)
        marker = tokenizer.decode(tokens[start - 1 : start], skip_special_tokens=False) if start else ""
        tag = json.loads(constraint.structural_tag)
        begins_a_tag = any(each.begin.startswith(marker) for each in tags.slots_in(tag))
        return tags.first_violation(text if begins_a_tag else text.removeprefix(marker), tag)
    text = tokenizer.decode(tokens[start:], skip_special_tokens=False)
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        is_cut_short = output.stop_reason is not None  # by one of the client's own stop tokens
        is_still_reasoning = start and not text.lstrip().startswith(("{", "["))
        return None if is_cut_short or is_still_reasoning else f"it is not JSON ({error})"
    schema = json.loads(constraint.json) if isinstance(constraint.json, str) else constraint.json
    return validation.first_violation(value, schema)
