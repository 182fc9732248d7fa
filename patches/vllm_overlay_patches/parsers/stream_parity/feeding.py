"""Feeds a streaming parser in the way that it was written for, and collects what it reports."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from vllm_overlay import warn_once
from vllm_overlay_patches.compat.parsers import Parsing
from vllm_overlay_patches.parsers.stream_parity.answer import Answer, Call
from vllm_overlay_patches.parsers.stream_parity.tokens import TokenSplitter

_NEAR_MARKUP = 120
"""For this many characters after any markup, a parser gets one token at a time."""
_LONGEST_RUN = 16
"""Far from markup, a parser gets up to about this many tokens at once."""
_LONGEST_LAST_RUN = 256
"""The last step of a whole reply is all of it, and no other request is served while that is parsed."""
_START_OF_A_TAG = re.compile(r"<\S|(?<! )<")


@functools.lru_cache(maxsize=8)
def marker_ids(tokenizer: Any) -> frozenset[int]:
    return frozenset((*tokenizer.get_added_vocab().values(), *tokenizer.all_special_ids))


class Feeder:
    """Parsers assume one token a delta where they change state, which is at markup.

    Elsewhere they get a step's tokens together, because many of them rescan all the text on each call.
    """

    def __init__(self, parsing: Parsing, parser: Any, prompt: list[int]) -> None:
        self._parser = parser
        self.reported = Answer()
        """All that the parser has reported so far."""
        self._position = 0
        self._request, self._prompt = parsing.request, prompt
        self._markers = marker_ids(parsing.tokenizer)
        self._splitter = TokenSplitter(parsing, prompt)
        self._calls: dict[int, Call] = {}
        self._last_markup = self._last_prose = 0
        self._run_text, self._run_ids = "", list[int]()
        self._has_tools = bool(parsing.tools)
        self._is_reporting = self._has_failed = False

    def feed(self, text: str, token_ids: Sequence[int], is_last: bool) -> bool:
        """Returns False while the parser has nothing to report, which is when vLLM would send no chunk."""
        # A stop string holds back the end of the text but not its ids, so then the two are always matched.
        if not self._request.stop and len(token_ids) <= _LONGEST_RUN:
            if len(token_ids) == 1 and not self._run_ids:
                self._splitter.skip(token_ids)
                return self._parse(text, list(token_ids))
            if self._is_plain(text, token_ids):
                self._splitter.skip(token_ids)
                return self._add_to_run(text, token_ids, 0 if is_last else _LONGEST_RUN)
        pieces, has_reported = self._splitter.split(text, token_ids, is_last), False
        for start in range(0, len(pieces), _LONGEST_RUN):
            run = pieces[start : start + _LONGEST_RUN]
            text, token_ids = "".join(text for text, _ in run), [each for _, ids in run for each in ids]
            if self._is_plain(text, token_ids):
                has_reported |= self._add_to_run(
                    text, token_ids, _LONGEST_LAST_RUN if is_last else _LONGEST_RUN
                )
            else:
                has_reported |= self._end_run()
                for piece in run:
                    has_reported |= self._parse(*piece)
        return (is_last and self._end_run()) or has_reported

    def _add_to_run(self, text: str, token_ids: Sequence[int], limit: int) -> bool:
        """A call is sent late anyway, so the plain tokens of several steps can be parsed together."""
        self._run_text += text
        self._run_ids += token_ids
        is_in_a_call = self._position - self._last_prose > _NEAR_MARKUP
        if is_in_a_call and 1 < len(self._run_ids) < limit:
            return self._is_reporting
        return self._end_run()

    def _end_run(self) -> bool:
        text, token_ids, self._run_text, self._run_ids = self._run_text, self._run_ids, "", []
        return bool(text or token_ids) and self._parse(text, token_ids)

    def _is_plain(self, text: str, token_ids: Sequence[int]) -> bool:
        return self._position - self._last_markup > _NEAR_MARKUP and not self._has_markup(text, token_ids)

    def _has_markup(self, text: str, token_ids: Sequence[int]) -> bool:
        # Deep inside a call, tags are mostly those of an argument, such as a page of HTML.
        may_open_a_call = self._has_tools and self._position - self._last_prose < _NEAR_MARKUP
        return not self._markers.isdisjoint(token_ids) or bool(
            may_open_a_call and _START_OF_A_TAG.search(text)
        )

    def _parse(self, text: str, token_ids: list[int]) -> bool:
        if self._has_markup(text, token_ids):
            self._last_markup = self._position
            if not self._position:
                self._notice_reopened_reasoning(token_ids)
        self._position += len(text)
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
        self._is_reporting = delta is not None
        if delta is None:
            return False
        if delta.reasoning or delta.content:
            self.reported.reasoning += delta.reasoning or ""
            self.reported.content += delta.content or ""
            self._last_prose = self._position
        for part in delta.tool_calls or ():
            self._collect(part)
        return True

    def _notice_reopened_reasoning(self, first_ids: list[int]) -> None:
        """vLLM expects no reasoning after a prompt that has closed its own, but a model may open more."""
        is_reasoning_end, longer = self._parser.is_reasoning_end, [*self._prompt, *first_ids]
        if is_reasoning_end(self._prompt) and not is_reasoning_end(longer):
            self._prompt = longer

    def _collect(self, part: Any) -> None:
        if part.index not in self._calls:
            self._calls[part.index] = Call(len(self._calls))
            self.reported.calls.append(self._calls[part.index])
            self._last_markup = self._position
        call = self._calls[part.index]
        call.id = call.id or part.id
        if part.function:
            call.arguments += part.function.arguments or ""
            if part.function.name and part.function.name != call.name:
                call.name += part.function.name
