"""vLLM assumes that an earlier answer has one text part, and takes any unknown item for a message."""

from typing import Any

from openai.types.responses import ResponseOutputMessage, ResponseOutputText

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.hook_points import admission

_TEXT_UNDER = {"output_text": "text", "input_text": "text", "text": "text", "refusal": "refusal"}


def read_each_item(target: Target) -> None:
    target.around("construct_chat_messages_with_tool_call", _read)


def _read(proceed: Proceed[list[Any]], input_messages: list[Any]) -> list[Any]:
    items = list(map(_in_one_part, input_messages))
    messages = proceed(input_messages=items)
    for message in messages:
        if not (isinstance(message, dict) and "role" in message):
            place = next((f"input[{at}]" for at, item in enumerate(items) if item is message), "input")
            kind = _field(message, "type") or "item_reference"  # the one kind whose type may be left out
            complaint = f"is an item of type {kind!r:.80}, which this vLLM cannot take; leave it out"
            admission.refuse("history-items", [(place, complaint)])
    return messages


def _in_one_part(item: Any) -> Any:
    parts = _field(item, "content")
    if _field(item, "role") != "assistant" or not isinstance(parts, list):
        return item
    kinds = [_field(part, "type") for part in parts]
    if (len(kinds) == 1 and kinds != ["refusal"]) or not all(str(kind) in _TEXT_UNDER for kind in kinds):
        return item
    text = "\n".join(str(_field(part, _TEXT_UNDER[kind])) for part, kind in zip(parts, kinds, strict=True))
    if isinstance(item, ResponseOutputMessage):
        return item.model_copy(
            update={"content": [ResponseOutputText(type="output_text", text=text, annotations=[])]}
        )
    return item | {"content": text} if isinstance(item, dict) else item


def _field(item: object, name: str) -> Any:
    return item.get(name) if isinstance(item, dict) else getattr(item, name, None)
