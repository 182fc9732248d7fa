"""Streams two tokens with their logprobs, and then aborts the request."""

from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.v1.engine.output_processor import RequestOutputCollector

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL, front_end
from vllm_overlay_patches.fakes.engine import ScriptedEngine


def _stream(is_aborted: bool) -> None:
    engine, queue = ScriptedEngine(), RequestOutputCollector(RequestOutputKind.DELTA, "")
    processor = front_end.output_processor(engine)
    name = front_end.expect(
        engine, processor, SamplingParams(logprobs=1, output_kind=RequestOutputKind.DELTA), queue
    )
    for _ in range(2):
        front_end.process_logprobs(processor, {name: 20})
    if is_aborted:
        processor.abort_requests([name], internal=True)
    if (count := len(queue.output.outputs[0].logprobs)) != 2:
        raise Fault(f"the client gets {count} logprobs for 2 tokens")


CASES = Cases(SCRIPTED_MODEL, lambda: _stream(is_aborted=False))
CASES.add("a stream is aborted", _stream, is_aborted=True)
