"""vLLM's routes ask a parser for each delta. These objects answer in its place, with the result made here."""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from vllm_overlay_patches.parsers.stream_parity.answer import Answer


class Handover:
    """Has the methods by which any release asks for a result. The real parser answers all else."""

    def __init__(self, parser: Any, next_answer: Callable[[], Answer | None]) -> None:
        self._parser, self._next_answer = parser, next_answer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parser, name)

    def parse_delta(self, *_: object, **__: object) -> Any:
        delta = self._next_answer()
        return delta and delta.as_delta_message()

    def parse(self, *_: object, **__: object) -> tuple[str | None, str | None, list[Any]]:
        return (self._next_answer() or Answer()).as_parse_result()


class InlineHandover(Handover):
    """Plays the reasoning parser for the chat routes that call the two parsers themselves."""

    tool_parser = None
    extract_reasoning_streaming = Handover.parse_delta

    def __init__(self, next_answer: Callable[[], Answer | None]) -> None:
        # Some releases write their settings for call ids into a parser's state.
        super().__init__(SimpleNamespace(_stream_state=SimpleNamespace()), next_answer)

    def is_reasoning_end(self, *_: object) -> bool:
        return False

    def extract_reasoning(self, *_: object, **__: object) -> tuple[str | None, str | None]:
        reasoning, self._content, self._calls = self.parse()
        return reasoning, self._content

    def parse_tool_calls(self, **_: object) -> tuple[list[Any], str | None]:
        return self._calls, self._content


class ParserClass:
    """Takes the place of a route's parser class."""

    def __init__(self, real: type | None, make: Callable[[], Handover]) -> None:
        self._real, self._make = real, make

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __call__(self, *_: object, **__: object) -> Handover:
        return self._make()


def changed(original: Any, **attributes: object) -> Any:
    """Returns a shallow copy, so that other requests keep the original."""
    duplicate = copy.copy(original)
    vars(duplicate).update(attributes)
    return duplicate
