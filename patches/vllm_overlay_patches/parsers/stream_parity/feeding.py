"""Feeds a streaming parser in the way that it was written for, and collects what it reports."""

import functools
from collections.abc import Sequence
from typing import Any

from vllm_overlay import warn_once
from vllm_overlay_patches.compat.parsers import Parsing

from vllm_overlay_patches.parsers.stream_parity.answer import Answer, Call
from vllm_overlay_patches.parsers.stream_parity.tokens import Piece, TokenSplitter

_NEAR_MARKUP = 120
"""For this many characters after any markup, a parser gets one token at a time."""
_LONGEST_RUN = 16
"""The most tokens that a parser gets at once, far from markup."""


@functools.lru_cache(maxsize=8)
def _marker_ids(tokenizer: Any) -> frozenset[int]:
    return frozenset((*tokenizer.get_added_vocab().values(), *tokenizer.all_special_ids))


class Feeder:
    """Parsers assume one token a delta where they change state, which is at markup.

    Elsewhere they get a step's tokens together, because many of them rescan all the text on each call.
    """

    def __init__(self, parsing: Parsing, parser: Any, prompt: list[int]) -> None:
        self._parser = parser
        self.reported = Answer()
        """All that the parser has reported so far."""
        self.position = 0
        """The number of characters that it has been fed."""
        self._request, self._prompt = parsing.request, prompt
        self._markers = _marker_ids(parsing.tokenizer)
        self._splitter = TokenSplitter(parsing, prompt)
        self._calls: dict[int, Call] = {}
        self._last_markup = self._last_prose = 0
        self._has_failed = False

    def feed(self, text: str, token_ids: Sequence[int], is_last: bool) -> bool:
        """Returns whether the parser had anything to report."""
        if not self._request.stop and (len(token_ids) == 1 or self._is_plain(text, token_ids)):
            self._splitter.skip(token_ids)
            return self._parse(text, list(token_ids))
        pieces, has_reported = self._splitter.split(text, token_ids, is_last), False
        for start in range(0, len(pieces), _LONGEST_RUN):
            run = pieces[start : start + _LONGEST_RUN]
            joined: Piece = "".join(text for text, _ in run), [each for _, ids in run for each in ids]
            for piece in [joined] if self._is_plain(*joined) else run:
                has_reported |= self._parse(*piece)
        return has_reported

    def _is_plain(self, text: str, token_ids: Sequence[int]) -> bool:
        is_far_from_markup = self.position - self._last_markup > _NEAR_MARKUP
        return is_far_from_markup and len(token_ids) <= _LONGEST_RUN and not self._has_markup(text, token_ids)

    def _has_markup(self, text: str, token_ids: Sequence[int]) -> bool:
        # Deep inside a call, angle brackets are mostly those of an argument, such as a page of HTML.
        may_open_a_call = "<" in text and self.position - self._last_prose < _NEAR_MARKUP
        return may_open_a_call or not self._markers.isdisjoint(token_ids)

    def _parse(self, text: str, token_ids: list[int]) -> bool:
        if self._has_markup(text, token_ids):
            self._last_markup = self.position
            if not self.position:
                self._notice_reopened_reasoning(token_ids)
        self.position += len(text)
        if self._has_failed:
            return False
        try:
            # It is never told that the answer has ended, since it would then close a call that is cut off.
            delta = self._parser.parse_delta(text, token_ids, self._request, self._prompt, finished=False)
        except Exception as error:
            self._has_failed = True
            warn_once(
                f"stream-parity: a streaming parser raised {type(error).__name__}. "
                "The rest of such an answer is sent when it ends."
            )
            return False
        if delta is None:
            return False
        if delta.reasoning or delta.content:
            self.reported.reasoning += delta.reasoning or ""
            self.reported.content += delta.content or ""
            self._last_prose = self.position
        for part in delta.tool_calls or ():
            self._collect(part)
        return True

    def _notice_reopened_reasoning(self, first_ids: list[int]) -> None:
        """vLLM takes all for content if the prompt's last reasoning is closed, though the model may open more."""
        is_reasoning_end, longer = self._parser.is_reasoning_end, [*self._prompt, *first_ids]
        if is_reasoning_end(self._prompt) and not is_reasoning_end(longer):
            self._prompt = longer

    def _collect(self, part: Any) -> None:
        if part.index not in self._calls:
            self._calls[part.index] = Call(len(self._calls))
            self.reported.calls.append(self._calls[part.index])
            self._last_markup = self.position
        call = self._calls[part.index]
        call.id = call.id or part.id
        if part.function:
            call.arguments += part.function.arguments or ""
            if part.function.name and part.function.name != call.name:
                call.name += part.function.name
