"""Decides what a stream sends at each step, so that it can end as the complete parse does."""

import importlib
from dataclasses import replace
from typing import Any

from vllm_overlay import warn_once
from vllm_overlay_patches.common.counters import CONTAINED, count
from vllm_overlay_patches.compat.parsers import Parsing
from vllm_overlay_patches.parsers.stream_parity.answer import Answer
from vllm_overlay_patches.parsers.stream_parity.calls import CallSender
from vllm_overlay_patches.parsers.stream_parity.complete import complete_answer, finish_reason
from vllm_overlay_patches.parsers.stream_parity.feeding import Feeder
from vllm_overlay_patches.parsers.stream_parity.prose import ProseSender

_CONTRADICTION = "what was streamed contradicts the complete parse of the answer"


class ChoiceStream:
    def __init__(self, parsing: Parsing, parser: Any, prompt: list[int]) -> None:
        self.answer: Answer | None = None
        """The complete answer, once there is one."""
        self.finish_reason: str | None = None
        self._parsing, self._prompt = parsing, prompt
        self._texts: list[str] = []
        self._token_ids: list[int] = []
        self._feeder = Feeder(parsing, parser, prompt)
        self._prose = ProseSender(parsing, parser, self._feeder.reported, self._texts)
        self._calls = CallSender(parsing, self._feeder.reported.calls, self._texts)
        self._length, self._has_calls = 0, False

    def step(self, output: Any) -> list[Answer]:
        """Returns the deltas for a `CompletionOutput`. Only the last step can have more than one."""
        self._texts.append(output.text)
        self._token_ids += output.token_ids
        self._length += len(output.text)
        has_reported = self._feeder.feed(output.text, output.token_ids, output.finish_reason is not None)
        if output.finish_reason is not None:
            return self._finish(replace(output, text="".join(self._texts), token_ids=self._token_ids))
        if not (has_reported or self._has_calls):
            return []
        # Most complete parses drop any text after a call, so it waits for the end.
        delta = Answer() if self._has_calls else self._prose.due()
        if self._feeder.reported.calls:
            self._has_calls, delta.calls = True, self._calls.due(self._length)
        # An empty delta still carries the step's logprobs, and keeps the connection alive.
        return [delta] if has_reported or delta.calls else []

    def _finish(self, output: Any) -> list[Answer]:
        if output.finish_reason == "error":
            return []  # the route reports it
        unused_parser = self._parsing.new_parser()
        self.answer = complete_answer(
            self._parsing, unused_parser, self._prompt, output, self._feeder.reported
        )
        self.finish_reason = finish_reason(self._parsing, output, self.answer)
        prose, calls = self._prose.missing(self.answer), self._calls.missing(self.answer.calls)
        if (prose is None or calls is None) and output.finish_reason == "stop":
            raise _contradiction()
        # Any other finish reason already tells the client that the answer is not whole.
        prose, calls = prose or Answer(), calls or []
        if not self._calls.sent:
            return [replace(prose, calls=calls)]
        # Text would close the open call's block on /v1/messages and /v1/responses, so it goes last.
        return [Answer(calls=calls), *([prose] if (prose.reasoning + prose.content).strip() else [])]


def _contradiction() -> Exception:
    count("stream-parity", CONTAINED)
    warn_once(f"stream-parity: a request ended in an error, because {_CONTRADICTION}")
    serving = importlib.import_module("vllm.entrypoints.openai.chat_completion.serving")
    error: Exception = serving.GenerationError(
        f"vllm-overlay: {_CONTRADICTION}. Ask again without streaming."
    )
    return error
