"""vLLM sends `logprobs[-n:]` for a delta of n tokens, which for an empty delta is all of them."""

from collections.abc import Collection, Iterable
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.front_end import Output, OutputProcessor
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.hook_points import InstanceHookPoint
from vllm_overlay_patches.hook_points.outputs import PROCESS_OUTPUTS

# Only a request's last output can have no tokens, so the other deltas are spared a wrapper.
_NEW_DELTA = InstanceHookPoint("RequestState._new_completion_output")


def send_no_logprobs(target: Target) -> None:
    probes.repeats_logprobs_in_empty_deltas.require(target)
    _NEW_DELTA.after(target, _drop_the_logprobs)
    target.before("OutputProcessor.abort_requests", _before_aborts)
    PROCESS_OUTPUTS.before(target, _before_outputs)


def _before_aborts(processor: OutputProcessor, request_ids: Iterable[str]) -> None:
    for given in request_ids if isinstance(request_ids, Collection) else ():  # an iterator would be used up
        for name in (given, *processor.external_req_ids.get(given, ())):
            _watch(processor.request_states.get(name))


def _before_outputs(processor: OutputProcessor, engine_core_outputs: list[Output]) -> None:
    for output in engine_core_outputs:
        if not output.new_token_ids:
            _watch(processor.request_states.get(output.request_id))


def _watch(state: Any) -> None:
    has_logprobs = getattr(getattr(state, "logprobs_processor", None), "logprobs", None)
    if has_logprobs and state.output_kind.name == "DELTA":
        _NEW_DELTA.attach(state)


def _drop_the_logprobs(delta: Any, state: object) -> None:
    _NEW_DELTA.detach(state)
    if not delta.token_ids and delta.logprobs:
        delta.logprobs = delta.logprobs[:0]
