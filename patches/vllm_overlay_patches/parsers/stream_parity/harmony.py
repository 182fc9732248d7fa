"""gpt-oss's routes read its state once a step, so they misplace text that shares a step with a marker."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from vllm_overlay_patches.parsers.stream_parity.feeding import marker_ids
from vllm_overlay_patches.parsers.stream_parity.handover import changed


async def split_at_markers(results: AsyncGenerator[Any, None], tokenizer: Any) -> AsyncGenerator[Any, None]:
    """Splits each step that has a marker into single tokens. The route reads only their ids."""
    markers = marker_ids(tokenizer)
    async with contextlib.aclosing(results):
        async for result in results:
            if all(len(each.token_ids) < 2 or markers.isdisjoint(each.token_ids) for each in result.outputs):
                yield result
                continue
            singles = [single for output in result.outputs for single in _single_tokens(output)]
            for single in singles:
                yield changed(result, outputs=[single], finished=result.finished and single is singles[-1])


def _single_tokens(output: Any) -> list[Any]:
    def token_at(index: int) -> dict[str, Any]:
        logprobs = output.logprobs and output.logprobs[index : index + 1]
        return {"token_ids": output.token_ids[index : index + 1], "logprobs": logprobs}

    last = max(len(output.token_ids) - 1, 0)
    earlier = [
        replace(output, text="", finish_reason=None, stop_reason=None, **token_at(index))
        for index in range(last)
    ]
    return [*earlier, replace(output, **token_at(last))]
