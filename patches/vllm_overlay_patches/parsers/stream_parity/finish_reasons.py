"""A chat route says `tool_calls` whenever it has seen a call, even if the answer was cut off."""

import contextlib
import re
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from typing import Any

from vllm_overlay import Proceed

_FINISH_REASON = re.compile(r'"finish_reason":"\w+"')  # inside a JSON string, these quotes would be escaped


def with_finish_reason(chunk: Any, reason: str) -> Any:
    """Changes a chunk's finish reason, if it has one. Some releases have serialised the chunk by now."""
    if isinstance(chunk, str):
        return _FINISH_REASON.sub(f'"finish_reason":"{reason}"', chunk)
    for choice in getattr(chunk, "choices", ()):
        choice.finish_reason = choice.finish_reason and reason
    return chunk


async def stream_keeping_length_reason(
    proceed: Proceed[AsyncGenerator[Any, None]], results: AsyncIterator[Any]
) -> AsyncGenerator[Any, None]:
    """Restores the finish reason `length`, for a request that vLLM parses by itself."""
    reasons = deque[str]()
    async with contextlib.aclosing(proceed(result_generator=_noting(results, reasons))) as chunks:
        async for chunk in chunks:
            is_last = reasons and isinstance(chunk, str) and _FINISH_REASON.search(chunk)
            yield with_finish_reason(chunk, "length") if is_last and reasons.popleft() == "length" else chunk


async def reply_keeping_length_reason(proceed: Proceed[Awaitable[Any]], results: AsyncIterator[Any]) -> Any:
    reasons = deque[str]()
    response = await proceed(result_generator=_noting(results, reasons))
    for choice, reason in zip(getattr(response, "choices", ()), reasons, strict=False):
        if reason == "length":
            choice.finish_reason = reason
    return response


async def _noting(results: AsyncIterator[Any], reasons: deque[str]) -> AsyncIterator[Any]:
    async for result in results:
        reasons.extend(output.finish_reason for output in result.outputs if output.finish_reason)
        yield result
