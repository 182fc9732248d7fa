"""Streams inputs to vLLM's real front end."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from vllm.engine import protocol
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.v1.engine import EngineCoreOutput, FinishReason
from vllm.v1.engine.output_processor import RequestOutputCollector

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, front_end, require, served
from vllm_overlay_patches.fakes.engine import PROMPT, ScriptedEngine, admit

_PARAMS = SamplingParams(max_tokens=2, output_kind=RequestOutputKind.DELTA)


async def _stream(chunks: int) -> None:
    async def inputs() -> AsyncIterator[Any]:
        for _ in range(chunks):
            yield protocol.StreamingInput({"type": "token", "prompt_token_ids": list(PROMPT)})

    require(hasattr(protocol, "StreamingInput"), "streaming input")
    async with served.serving() as server:
        pieces = [each async for each in server.generate(inputs(), _PARAMS, "session")]
    if (count := sum(len(each.token_ids) for piece in pieces for each in piece.outputs)) != 2 * chunks:
        raise Fault(f"{chunks} chunks are answered with {count} tokens")


def _fails() -> None:
    require(hasattr(protocol, "StreamingInput"), "streaming input")
    engine, queue = ScriptedEngine(), RequestOutputCollector(RequestOutputKind.DELTA, "")
    processor, request = front_end.output_processor(engine), admit(engine.processor, _PARAMS)
    request.external_req_id, request.resumable = request.request_id, True
    processor.add_request(request, "", queue=queue)
    processor.process_outputs([EngineCoreOutput(request.request_id, [9], finish_reason=FinishReason.ERROR)])
    if processor.request_states:
        raise Fault("the client is left waiting, and its next chunk would start from nothing")


CASES = Cases(PAGED_MODEL, lambda: asyncio.run(_stream(2)))
CASES.add("an input has no chunk", lambda: asyncio.run(_stream(0)), fails_on="0.18-0.31")
CASES.add("the engine ends a session in an error", _fails)
