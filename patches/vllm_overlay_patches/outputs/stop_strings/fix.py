"""vLLM stops at the first listed stop string that a step's text holds, and keeps the later tokens."""

from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.front_end import Output, OutputProcessor
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.hook_points import InstanceHookPoint
from vllm_overlay_patches.hook_points.outputs import PROCESS_OUTPUTS

_DETOKENIZE = InstanceHookPoint("BaseIncrementalDetokenizer.update")
Found = tuple[str, int] | None


def stop_at_the_first(target: Target) -> None:
    probes.keeps_tokens_after_a_stop_string.require(target)
    detokenizers = target.at("vllm.v1.engine.detokenizer")
    detokenizers.around("check_stop_strings", _earliest)
    _DETOKENIZE.around(detokenizers, _one_token_at_a_time)
    PROCESS_OUTPUTS.before(target, _prepare_for_several_tokens)


def _prepare_for_several_tokens(processor: OutputProcessor, engine_core_outputs: list[Output]) -> None:
    for output in engine_core_outputs:
        if len(output.new_token_ids) > 1:
            detokenizer: Any = getattr(processor.request_states.get(output.request_id), "detokenizer", None)
            if getattr(detokenizer, "stop", None):
                detokenizer._overlay_output = output
                _DETOKENIZE.attach(detokenizer)


def _one_token_at_a_time(
    proceed: Proceed[str | None], detokenizer: Any, new_token_ids: list[int], stop_terminated: bool
) -> str | None:
    _DETOKENIZE.detach(detokenizer)
    output = vars(detokenizer).pop("_overlay_output")
    for count, token in enumerate(new_token_ids, 1):
        is_last = count == len(new_token_ids)
        if found := proceed(new_token_ids=[token], stop_terminated=stop_terminated and is_last):
            if new_token_ids is output.new_token_ids and (rows := output.new_logprobs) is not None:
                output.new_logprobs = type(rows)(*(each[:count] for each in rows[:3]))
            del new_token_ids[count:]  # this is the output's own list, from which the reply is built
            return found
    return None


def _earliest(proceed: Proceed[Found], output_text: str, new_char_count: int, stop: list[str]) -> Found:
    """One token can complete several stop strings, and the one that ends first counts."""
    if (found := proceed()) is None or len(stop) < 2:
        return found
    starts = {
        each: output_text.find(each, max(0, len(output_text) - new_char_count - len(each) + 1))
        for each in stop
    }
    return proceed(
        stop=[min((each for each in stop if starts[each] >= 0), key=lambda each: starts[each] + len(each))]
    )
