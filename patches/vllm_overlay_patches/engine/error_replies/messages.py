"""A /v1/messages stream takes an error for a malformed chunk, and reports that instead of the error."""

import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import front_end as probes

_CONVERTER = "AnthropicServingMessages.message_stream_converter"


def keep_the_message(target: Target) -> None:
    probes.garbles_anthropic_stream_errors.require(target)
    target.around(_CONVERTER, _convert, watch=False)


async def _convert(
    proceed: Proceed[AsyncGenerator[str, None]], _: object, generator: AsyncIterator[str]
) -> AsyncIterator[str]:
    async def until_an_error() -> AsyncIterator[str]:
        async for chunk in generator:
            if chunk.startswith('data: {"error"'):
                errors.append(json.loads(chunk.removeprefix("data: "))["error"])
                raise RuntimeError(errors[0]["message"])  # which the converter turns into an error event
            yield chunk

    errors: list[dict[str, Any]] = []
    async with contextlib.aclosing(proceed(generator=until_an_error())) as events:
        async for event in events:
            is_the_clients = errors and errors[0]["code"] < 500
            yield event.replace('"internal_error"', '"invalid_request_error"', 1) if is_the_clients else event
