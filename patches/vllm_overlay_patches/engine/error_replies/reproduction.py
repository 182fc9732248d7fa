"""Gives the output processor a request that has failed before its first token, as the engine would."""

from typing import Any

from vllm.pooling_params import PoolingParams
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.v1.engine import EngineCoreOutput, FinishReason
from vllm.v1.engine.output_processor import RequestOutputCollector

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL, front_end
from vllm_overlay_patches.fakes.engine import ScriptedEngine, admit


def _reply(tokens: list[int], ending: FinishReason, pooling: bool = False) -> Any:
    """What a route takes from the request's queue."""
    engine = ScriptedEngine()
    processor, queue = front_end.output_processor(engine), RequestOutputCollector(RequestOutputKind.DELTA, "")
    request = admit(engine.processor, SamplingParams(output_kind=RequestOutputKind.DELTA))
    request.external_req_id = request.request_id
    if pooling:
        request.sampling_params, request.pooling_params = None, PoolingParams(task="embed")
    processor.add_request(request, "", queue=queue)
    with Fault.on(AssertionError, saying="every request's output is lost"):
        processor.process_outputs([EngineCoreOutput(request.request_id, tokens, finish_reason=ending)])
    return queue.output


def _a_stream_that_ends_well() -> None:
    if _reply([9], FinishReason.LENGTH).outputs[0].token_ids != [9]:
        raise Fault("the token is lost")


def _fails_before_its_first_token(pooling: bool) -> None:
    if not isinstance(_reply([], FinishReason.ERROR, pooling), Exception):
        raise Fault("the route gets an empty output, which a stream skips")


CASES = Cases(SCRIPTED_MODEL, _a_stream_that_ends_well)
CASES.add("a stream fails before its first token", _fails_before_its_first_token, pooling=False)
CASES.add("an embedding fails", _fails_before_its_first_token, pooling=True)
