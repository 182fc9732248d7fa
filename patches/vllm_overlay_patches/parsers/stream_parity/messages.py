"""A whole /v1/messages reply gives a call's input as an object, so it cannot show that one is unfinished."""

from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.parsers.stream_parity.arguments import are_complete


def leave_out_partial_calls(target: Target) -> None:
    target.before("AnthropicServingMessages.messages_full_converter", _leave_out, watch=False)


def _leave_out(_: object, completion: Any, /) -> None:
    for choice in completion.choices:
        if choice.finish_reason == "length":
            calls = choice.message.tool_calls
            choice.message.tool_calls = [call for call in calls if are_complete(call.function.arguments)]
