"""Sends a stream's reasoning and content, and in the end compares them with those of the complete answer."""

import re
from typing import Any

from vllm_overlay_patches.compat.parsers import Parsing, call_openings
from vllm_overlay_patches.parsers.stream_parity.answer import Answer

_UNFINISHED_TAG = re.compile(r"<[^<>\s]{0,40}\Z")
_SPACE_OR_TAG = re.compile(r"\s+|<[^<>\s]{1,40}>")
"""A streaming parser and a complete parse often differ in these, which costs the client no words."""


class ProseSender:
    def __init__(self, parsing: Parsing, parser: Any, reported: Answer, model_text: list[str]) -> None:
        """`reported` and `model_text` grow as the answer does."""
        self._parsing, self._reported, self._model_text = parsing, reported, model_text
        self._openings = call_openings(parser) if parsing.tools else []
        self._reasoning_length = self._content_length = 0

    def due(self) -> Answer:
        delta = self._unsent()
        if delta.content and self._parsing.tools:
            delta.content = self._before_a_possible_call(delta.content)
        self._reasoning_length += len(delta.reasoning)
        self._content_length += len(delta.content)
        return delta

    def missing(self, complete: Answer) -> Answer | None:
        """Returns the last delta, or None if some words can no longer be sent in their place."""
        sent_reasoning = self._reported.reasoning[: self._reasoning_length]
        sent_content = self._reported.content[: self._content_length]
        reasoning, content = _rest(sent_reasoning, complete.reasoning), _rest(sent_content, complete.content)
        if reasoning is not None and content is not None:
            return Answer(reasoning, content)
        # The stream had words that the complete parse drops, such as prose before a call, or that it puts in
        # the other field. That is no reason to fail a client that gets every word.
        unsent = Answer() if complete.calls else self._unsent()
        sent_reasoning, sent_content = sent_reasoning + unsent.reasoning, sent_content + unsent.content
        received = _words(sent_reasoning + sent_content)
        reasoning = _rest_anywhere(received, sent_reasoning, complete.reasoning)
        content = _rest_anywhere(received, sent_content, complete.content)
        if reasoning is None or content is None:
            return None
        return Answer(unsent.reasoning + reasoning, unsent.content + content)

    def _unsent(self) -> Answer:
        reasoning = (
            self._reported.reasoning[self._reasoning_length :] if self._parsing.includes_reasoning else ""
        )
        return Answer(reasoning, self._reported.content[self._content_length :])

    def _before_a_possible_call(self, content: str) -> str:
        """Some parsers report the spaces before a call as content, or some or all of its markup."""
        for opening in self._openings:
            content = content.partition(opening)[0]
        content = _UNFINISHED_TAG.sub("", content)
        if not self._content_length and (content.isspace() or self._has_dropped_a_bracket(content)):
            return ""
        return content

    def _has_dropped_a_bracket(self, first_content: str) -> bool:
        """Where calls are bare JSON or Python, a parser may swallow an opening that proves to be prose."""
        first = next((text.lstrip()[0] for text in self._model_text if text.strip()), "")
        return first in ("{", "[") and not self._reported.reasoning and first != first_content.lstrip()[:1]


def _rest(sent: str, wanted: str) -> str | None:
    if wanted.startswith(sent):
        return wanted[len(sent) :]
    if not _words(wanted).startswith(words := _words(sent)):
        return None
    rest = _after(wanted, len(words))
    return rest.lstrip() if sent[-1].isspace() else rest


def _rest_anywhere(received: str, sent: str, wanted: str) -> str | None:
    """Like `_rest`, but the beginning of `wanted` may be anywhere among the words that were received."""
    if (words := _words(wanted)) in received:
        return ""
    start = received.find(words[:32])
    if start >= 0 and words.startswith(received[start:]):
        return _after(wanted, len(received) - start)
    return _rest(sent, wanted)


def _after(text: str, length: int) -> str:
    """Returns what follows the first `length` characters of `_words(text)`, if that has any words."""
    for skipped in _SPACE_OR_TAG.finditer(text):
        if skipped.start() >= length:
            break
        length += len(skipped[0])
    return text[length:] if _words(text[length:]) else ""


def _words(text: str) -> str:
    return _SPACE_OR_TAG.sub("", text)
