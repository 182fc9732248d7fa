"""A parsed answer, or a part of one, in a form that is the same for every route and release."""

from dataclasses import dataclass, field
from typing import Any

from vllm_overlay_patches.compat import parsers


@dataclass(slots=True)
class Call:
    index: int
    name: str = ""
    """In a delta, only the first part of a call has its name and id."""
    arguments: str = ""
    id: str | None = None


@dataclass(slots=True)
class Answer:
    reasoning: str = ""
    content: str = ""
    calls: list[Call] = field(default_factory=list)

    def as_delta_message(self) -> Any:
        """Sets only the fields that have a value, since vLLM serialises exactly those."""
        fields: dict[str, object] = {}
        if self.reasoning:
            fields["reasoning"] = self.reasoning
        if self.content:
            fields["content"] = self.content
        if self.calls:
            fields["tool_calls"] = [_as_delta_tool_call(call) for call in self.calls]
        return parsers.vllm_parsing().DeltaMessage(**fields)

    def as_parse_result(self) -> tuple[str | None, str | None, list[Any]]:
        """Returns what vLLM's `Parser.parse` would."""
        function_call = parsers.vllm_parsing().FunctionCall
        calls = [function_call(id=call.id, name=call.name, arguments=call.arguments) for call in self.calls]
        return self.reasoning or None, self.content or None, calls


def _as_delta_tool_call(call: Call) -> dict[str, object]:
    if not call.name:
        return {"index": call.index, "function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return {"index": call.index, "id": call.id, "type": "function", "function": function}
