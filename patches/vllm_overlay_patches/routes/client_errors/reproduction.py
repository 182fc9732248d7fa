"""Makes mistakes on vLLM's real routes."""

import asyncio
from functools import partial
from typing import Any

from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams
from vllm.v1.engine.exceptions import EngineGenerateError

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, require, served, web

_HELLO = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}


async def _gets(http: Any, wanted: int, route: str, body: dict[str, object]) -> None:
    status, reply = await web.post(http, route, **body)
    if status != wanted:
        raise Fault(f"it gets {status or 'its connection closed'}: {reply!s:.200}")
    if status == 400 and route == "/v1/messages" and reply["error"]["type"] != "invalid_request_error":
        raise Fault(f"the error is not in Anthropic's format: {reply!s:.200}")


def _an_empty_trace() -> None:
    async def ask() -> None:
        async with served.serving() as front_end:
            try:
                await served.generate(front_end, trace_decode_token_ids=[])
            except EngineGenerateError as error:
                raise Fault(f"routes answer 500, with no message, to {error.__cause__!r}") from error
            except VLLMValidationError:
                return
        raise RuntimeError("the request is served")

    require(hasattr(SamplingParams, "trace_decode_token_ids"), "replay of traces")
    asyncio.run(ask())


CASES = Cases(PAGED_MODEL, partial(web.session, _gets, 200, "/v1/messages", _HELLO))
_is_refused, _BAD_VALUE = partial(web.session, _gets, 400), _HELLO | {"top_p": 2}
CASES.add("a bad value for /v1/messages", _is_refused, "/v1/messages", _BAD_VALUE, fails_on="0.19-0.32")
CASES.add("a field is missing there", _is_refused, "/v1/messages", {"max_tokens": 1})
CASES.add("a bad value for a chat", _is_refused, "/v1/chat/completions", _BAD_VALUE, fails_on="0.19-0.22")
CASES.add("a check of parameters raises a plain ValueError", _an_empty_trace, fails_on="0.29-")
