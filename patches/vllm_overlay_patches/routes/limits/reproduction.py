"""Sends vLLM's real routes requests that are small to send and large to serve."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any
from unittest import mock

from vllm.v1.engine.input_processor import InputProcessor

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, web

_BATCH = 300


async def _is_served(http: Any) -> None:
    status, reply = await web.post(http, "/v1/completions", prompt=["a", "b"], n=2, max_tokens=1)
    if status != 200:
        raise Fault(f"an ordinary request gets {status}: {reply}")


async def _is_refused(http: Any, field: str, body: dict[str, object]) -> None:
    # The first admission tells enough, and the rest would take a minute.
    with mock.patch.object(InputProcessor, "assign_request_id", side_effect=ValueError) as admit:
        status, reply = await web.post(http, "/v1/completions", **{"prompt": "a", "max_tokens": 1} | body)
    if admit.called:
        raise Fault("the request is admitted")
    if status != 400 or field not in reply["error"]["message"]:
        raise RuntimeError(f"it gets {status}: {reply}")


async def _lets_others_in(http: Any) -> None:
    def count(request: Any) -> None:
        # Polling for the loop's turns would starve the tokenizer's thread on a busy host.
        if not admitted[-1]:
            asyncio.get_running_loop().call_soon(admitted.append, 0)
        admitted[-1] += 1
        assign(request)

    admitted, assign = [0], InputProcessor.assign_request_id
    with mock.patch.object(InputProcessor, "assign_request_id", staticmethod(count)):
        status, reply = await web.post(http, "/v1/completions", prompt=["a"] * _BATCH, max_tokens=1)
    if status != 200:
        raise RuntimeError(f"the batch is not served: {reply}")
    if max(admitted) == _BATCH:
        raise Fault(f"all {_BATCH} prompts are admitted before the event loop serves anyone else")


async def _is_not_read(http: Any) -> None:
    async def upload() -> AsyncIterator[bytes]:
        yield unread.pop()

    unread = [b"-"]
    headers = {"content-type": "multipart/form-data; boundary=a", "content-length": str(1 << 30)}
    await http.post("/v1/completions", content=upload(), headers=headers)
    if not unread:
        raise Fault("an upload that is declared to have a gigabyte is read")


CASES = Cases(PAGED_MODEL, partial(web.session, _is_served))
CASES.add("20 prompts with n=1000", web.session, _is_refused, "n", {"prompt": ["a"] * 20, "n": 1000})
CASES.add(
    "5 MB in vllm_xargs", web.session, _is_refused, "vllm_xargs", {"vllm_xargs": {"a": "b" * 5_000_000}}
)
CASES.add("a large batch", web.session, _lets_others_in)
CASES.add(
    "17,000 prompts", web.session, _is_refused, "prompt", {"prompt": ["a"] * 17_000}, fails_on="0.19-0.25"
)
CASES.add(
    "a long cache_salt",
    web.session,
    _is_refused,
    "cache_salt",
    {"cache_salt": "a" * 10_000},
    fails_on="0.19-0.28",
)
CASES.add("a large upload", web.session, _is_not_read)
