"""Joins a reasoning parser and a tool parser, on releases where each route does that in its own code."""

import json
import re
from types import SimpleNamespace
from typing import Any


class ComposedParser:
    def __init__(self, parsing: Any, reasoning_class: Any, tool_class: Any, options: dict[str, Any]) -> None:
        self._parsing, self._tool_class = parsing, tool_class
        tokenizer, request = parsing.tokenizer, parsing.request
        self._reasoning_parser = reasoning_class and reasoning_class(tokenizer, chat_template_kwargs=options)
        self.tool_parser: Any = None
        is_plain_json = _forced_calls_are_json(tool_class, request)
        if is_plain_json and parsing.named_tool:
            self._tool_class, self.tool_parser = None, _NamedCall(parsing.named_tool)
        elif is_plain_json and request.tool_choice == "required":
            self._tool_class, self.tool_parser = None, _RequiredCalls()
        elif tool_class and parsing.tools:
            self.tool_parser = tool_class(tokenizer, request.tools)
        self._is_reasoning: bool | None = None
        self._text, self._token_ids = "", list[int]()

    def is_reasoning_end(self, token_ids: list[int]) -> bool:
        return bool(self._reasoning_parser and self._reasoning_parser.is_reasoning_end(token_ids))

    def parse(self, text: str, request: Any, enable_auto_tools: bool) -> tuple[Any, Any, Any]:
        reasoning, content = None, text
        if self._reasoning_parser:
            reasoning, content = self._reasoning_parser.extract_reasoning(text, request=request)
        if not content or not self.tool_parser:
            return reasoning, content, []
        calls, content = self._parsing.serving._parse_tool_calls_from_content(
            request, self._parsing.tokenizer, enable_auto_tools, self._tool_class, content
        )
        return reasoning, content, calls

    def parse_delta(
        self, text: str, token_ids: list[int], request: Any, prompt: list[int], **_: object
    ) -> Any:
        if self._is_reasoning is None:
            self._is_reasoning = bool(self._reasoning_parser) and not self.is_reasoning_end(prompt)
        reasoning = None
        if self._is_reasoning:
            delta = self._reasoning_parser.extract_reasoning_streaming(*self._advance(text, token_ids))
            if not self.tool_parser or not self.is_reasoning_end(token_ids):
                return delta
            reasoning, text = (delta.reasoning, delta.content or "") if delta else (None, "")
            token_ids = self._reasoning_parser.extract_content_ids(token_ids)
            self._is_reasoning, self._text, self._token_ids = False, "", []
        if not self.tool_parser:
            return _delta(content=text)
        delta = self.tool_parser.extract_tool_calls_streaming(*self._advance(text, token_ids), request)
        if reasoning:
            delta = delta or _delta()
            delta.reasoning = reasoning
        return delta

    def _advance(
        self, text: str, token_ids: list[int]
    ) -> tuple[str, str, str, list[int], list[int], list[int]]:
        """Returns the previous, current and new text, and then the same for the token ids."""
        previous_text, previous_ids = self._text, self._token_ids
        self._text, self._token_ids = previous_text + text, previous_ids + token_ids
        return previous_text, self._text, text, previous_ids, self._token_ids, token_ids


def _forced_calls_are_json(tool_class: Any, request: Any) -> bool:
    """A parser may declare that it keeps the model's own format, though vLLM's grammar forces JSON."""
    text_format = getattr(getattr(request, "text", None), "format", None)
    return bool(
        getattr(tool_class, "supports_required_and_named", True)
        or getattr(text_format, "name", None) == "tool_calling_response"
        or getattr(request.structured_outputs, "json", None)
    )


def _delta(content: str | None = None, tool_calls: list[Any] | None = None) -> Any:
    return SimpleNamespace(reasoning=None, content=content, tool_calls=tool_calls)


def _call_part(index: int, name: str | None, arguments: str) -> Any:
    return SimpleNamespace(index=index, id=None, function=SimpleNamespace(name=name, arguments=arguments))


class _NamedCall:
    """All of the text is the arguments."""

    def __init__(self, name: str) -> None:
        self._name = name

    def extract_tool_calls_streaming(
        self, previous_text: str, current_text: str, new_text: str, *_: object
    ) -> Any:
        return _delta(tool_calls=[_call_part(0, self._name, new_text)])


class _RequiredCalls:
    """The text is a JSON list of objects, each with a `name` and then its `parameters`."""

    _OPENING = re.compile(r'"name"\s*:\s*("[^"]*")\s*,\s*"parameters"\s*:\s*(?=\{)')
    _TOKEN = re.compile(r'\\.?|["{}]', re.DOTALL)

    def __init__(self) -> None:
        self._position, self._index, self._depth, self._is_in_string = 0, -1, 0, False

    def extract_tool_calls_streaming(self, previous_text: str, text: str, *_: object) -> Any:
        parts = []
        while True:
            name = None
            if not self._depth:
                if not (opening := self._OPENING.search(text, self._position)):
                    break
                name, self._position, self._index = json.loads(opening[1]), opening.end(), self._index + 1
            start = self._position
            self._read_arguments(text)
            parts.append(_call_part(self._index, name, text[start : self._position]))
            if self._depth:
                break
        return _delta(tool_calls=parts) if parts else None

    def _read_arguments(self, text: str) -> None:
        """Moves to the end of the arguments, or as near to the end of the text as it can."""
        for token in self._TOKEN.finditer(text, self._position):
            if token[0] == "\\":  # the character that it escapes has not come yet
                self._position = token.start()
                return
            if token[0] == '"':
                self._is_in_string = not self._is_in_string
            elif not self._is_in_string:
                self._depth += 1 if token[0] == "{" else -1
                if not self._depth:
                    self._position = token.end()
                    return
        self._position = len(text)
