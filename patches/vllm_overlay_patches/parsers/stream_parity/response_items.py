"""Turns deltas into the output items and events of /v1/responses, for releases whose own code cannot."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from openai.types import responses as api
from openai.types.responses.response_reasoning_item import Content as ReasoningText
from vllm.entrypoints.openai.responses import protocol

from vllm_overlay_patches.parsers.stream_parity.answer import Answer
from vllm_overlay_patches.parsers.stream_parity.arguments import are_complete


class ItemWriter:
    """At most one item is open. The events are the ones that later releases send."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._open: Any = None
        self._parts: list[str] = []

    @classmethod
    def items_of(cls, answer: Answer) -> list[Any]:
        writer = cls()
        for _ in (*writer.write(answer), *writer.close()):
            pass
        return writer.items

    def write(self, delta: Answer, logprobs: Sequence[Any] = ()) -> Iterator[Any]:
        if delta.reasoning:
            if not isinstance(self._open, api.ResponseReasoningItem):
                yield from self._begin(api.ResponseReasoningItem, "reasoning", "rs", summary=[])
                added = protocol.ResponseReasoningPartAddedEvent
                yield self._event(added, "reasoning_part.added", part=_reasoning_part(""))
            yield self._delta(api.ResponseReasoningTextDeltaEvent, "reasoning_text", delta.reasoning)
        if delta.content:
            if not isinstance(self._open, api.ResponseOutputMessage):
                yield from self._begin(
                    api.ResponseOutputMessage, "message", "msg", role="assistant", content=[]
                )
                yield self._event(
                    api.ResponseContentPartAddedEvent, "content_part.added", part=_text_part("")
                )
            yield self._delta(api.ResponseTextDeltaEvent, "output_text", delta.content, logprobs=logprobs)
        for call in delta.calls:
            if call.name:
                fields = {"call_id": call.id, "name": call.name, "arguments": ""}
                yield from self._begin(api.ResponseFunctionToolCall, "function_call", "fc", **fields)
            if call.arguments:
                event = api.ResponseFunctionCallArgumentsDeltaEvent
                yield self._delta(event, "function_call_arguments", call.arguments)

    def close(self) -> Iterator[Any]:
        if self._open is None:
            return
        item, text = self._open.model_copy(update={"status": "completed"}), "".join(self._parts)
        if item.type == "reasoning":
            item.content = [_reasoning_part(text)]
            yield self._event(api.ResponseReasoningTextDoneEvent, "reasoning_text.done", text=text)
            yield self._event(
                protocol.ResponseReasoningPartDoneEvent, "reasoning_part.done", part=item.content[0]
            )
        elif item.type == "message":
            item.content = [_text_part(text)]
            yield self._event(api.ResponseTextDoneEvent, "output_text.done", text=text, logprobs=[])
            yield self._event(api.ResponseContentPartDoneEvent, "content_part.done", part=item.content[0])
        else:
            item.arguments = text
            mark_if_partial(item)
            done = api.ResponseFunctionCallArgumentsDoneEvent
            yield self._event(done, "function_call_arguments.done", arguments=text, name=item.name)
        yield self._event(api.ResponseOutputItemDoneEvent, "output_item.done", item=item)
        self.items.append(item)
        self._open, self._parts = None, []

    def _begin(self, item_class: Any, kind: str, id_prefix: str, **fields: object) -> Iterator[Any]:
        yield from self.close()
        self._open = item_class(
            type=kind, id=f"{id_prefix}_{uuid.uuid4().hex}", status="in_progress", **fields
        )
        yield self._event(api.ResponseOutputItemAddedEvent, "output_item.added", item=self._open)

    def _delta(self, event_class: Any, kind: str, text: str, **fields: object) -> Any:
        self._parts.append(text)
        return self._event(event_class, f"{kind}.delta", delta=text, **fields)

    def _event(self, event_class: Any, kind: str, **fields: object) -> Any:
        place = {"output_index": len(self.items), "item_id": self._open.id, "content_index": 0}
        place = {name: value for name, value in place.items() if name in event_class.model_fields}
        return event_class(type=f"response.{kind}", sequence_number=-1, **place, **fields)


def mark_if_partial(item: Any) -> None:
    if item.type == "function_call" and not are_complete(item.arguments):
        item.status = "incomplete"


def _reasoning_part(text: str) -> Any:
    return ReasoningText(type="reasoning_text", text=text)


def _text_part(text: str) -> Any:
    return api.ResponseOutputText(type="output_text", text=text, annotations=[], logprobs=[])
