"""Decides what a stream sends at each step, so that it can end as the complete parse does."""

import importlib
from collections import deque
from dataclasses import replace
from typing import Any

from vllm_overlay import warn_once
from vllm_overlay_patches.common.counters import CONTAINED, count
from vllm_overlay_patches.compat.parsers import Parsing

from vllm_overlay_patches.parsers.stream_parity.answer import Answer, Call
from vllm_overlay_patches.parsers.stream_parity.arguments import are_complete, can_be_completed, remainder
from vllm_overlay_patches.parsers.stream_parity.complete import complete_answer, finish_reason
from vllm_overlay_patches.parsers.stream_parity.feeding import Feeder
from vllm_overlay_patches.parsers.stream_parity.prose import before_a_possible_call, missing_prose

_CALL_DELAY = 200
"""A part of a call is sent once the model has written this many more characters.

What has not been sent cannot be wrong. A short call thus comes from the complete parse, and so does the end
of a long one, which is where streaming parsers mostly fail.
"""


class ChoiceStream:
    def __init__(self, parsing: Parsing, parser: Any, prompt: list[int]) -> None:
        self.feeder = Feeder(parsing, parser, prompt)
        self.answer: Answer | None = None
        """The complete answer, once there is one."""
        self.finish_reason: str | None = None
        self._parsing, self._prompt = parsing, prompt
        self._texts: list[str] = []
        self._token_ids: list[int] = []
        self._sent = Answer()
        self._delayed: deque[tuple[int, int, int]] = deque()
        """For each step: the position in the text, the index of the last call, and its arguments' length."""
        self._validated_length = 0
        self._is_stalled = False

    def step(self, output: Any) -> list[Answer]:
        """Returns the deltas for a `CompletionOutput`. Only the last step can have more than one."""
        self._texts.append(output.text)
        self._token_ids += output.token_ids
        has_reported = self.feeder.feed(output.text, output.token_ids, output.finish_reason is not None)
        if output.finish_reason is not None:
            return self._finish(replace(output, text="".join(self._texts), token_ids=self._token_ids))
        delta = Answer() if self._delayed or self._sent.calls else self._new_text()
        if self.feeder.reported.calls and not self._is_stalled:
            delta.calls = self._due_calls()
        # An empty delta still carries the step's logprobs, and keeps the connection alive.
        return [delta] if has_reported or any(call.name or call.arguments for call in delta.calls) else []

    def _new_text(self) -> Answer:
        reported, sent, delta = self.feeder.reported, self._sent, Answer()
        if self._parsing.includes_reasoning:
            delta.reasoning, sent.reasoning = reported.reasoning[len(sent.reasoning) :], reported.reasoning
        delta.content = reported.content[len(sent.content) :]
        if self._parsing.tool_names and delta.content:
            delta.content = before_a_possible_call(delta.content, is_first=not sent.content)
        sent.content += delta.content
        return delta

    def _due_calls(self) -> list[Call]:
        calls, position, due = self.feeder.reported.calls, self.feeder.position, None
        self._delayed.append((position, len(calls) - 1, len(calls[-1].arguments)))
        while self._delayed[0][0] <= position - _CALL_DELAY:
            due = self._delayed.popleft()
        if due is None:
            return []
        _, last, length = due
        parts = []
        for call in calls[max(len(self._sent.calls) - 1, 0) : last + 1]:
            if not self._looks_right(call, is_closed=call.index < last):
                self._is_stalled = True  # the complete parse supplies the rest
                break
            parts.append(self._send(call, call.arguments[:length] if call.index == last else call.arguments))
        return [part for part in parts if part.name or part.arguments]

    def _looks_right(self, call: Call, is_closed: bool) -> bool:
        if call.name not in self._parsing.tool_names:
            return False
        if is_closed:
            self._validated_length = 0
            return are_complete(call.arguments)
        # Validating at every step would take quadratic time, so the gaps widen as the arguments grow.
        if len(call.arguments) <= self._validated_length * 1.1:
            return True
        self._validated_length = len(call.arguments)
        return can_be_completed(call.arguments)

    def _send(self, call: Call, arguments: str) -> Call:
        """Returns the delta after which the client has this much of a call's arguments."""
        if call.index == len(self._sent.calls):
            call_id = call.id or self._parsing.new_call_id(call.name, call.index)
            self._sent.calls.append(Call(call.index, call.name, arguments, call_id))
            return replace(self._sent.calls[-1])
        sent = self._sent.calls[call.index]
        delta, sent.arguments = Call(call.index, arguments=arguments[len(sent.arguments) :]), arguments
        return delta

    def _finish(self, output: Any) -> list[Answer]:
        if output.finish_reason == "error":
            return []  # the route reports it
        self.answer = answer = complete_answer(self._parsing, self._prompt, output, self.feeder.reported)
        self.finish_reason = finish_reason(self._parsing, output, answer)
        prose, calls = missing_prose(self._sent, answer), self._missing_calls(answer)
        if prose is None or calls is None:
            if output.finish_reason == "stop":
                raise self._contradiction()
            return [Answer()]  # the finish reason already says that this answer is not whole
        if not self._sent.calls:
            return [replace(prose, calls=calls)]
        # Text would close the open call's block on /v1/messages and /v1/responses, so it goes last.
        return [Answer(calls=calls), *([prose] if (prose.reasoning + prose.content).strip() else [])]

    def _missing_calls(self, answer: Answer) -> list[Call] | None:
        """Returns None if the calls that were sent are not the beginning of the answer's."""
        sent_calls, deltas = self._sent.calls, []
        if [call.name for call in sent_calls] != [call.name for call in answer.calls[: len(sent_calls)]]:
            return None
        for sent, seen, wanted in zip(sent_calls, self.feeder.reported.calls, answer.calls, strict=False):
            rest = remainder(sent.arguments, seen.arguments[len(sent.arguments) :], wanted.arguments)
            if rest is None or (rest.strip() and sent is not sent_calls[-1]):
                return None
            wanted.id, wanted.arguments = sent.id, sent.arguments + rest
            deltas = [Call(sent.index, arguments=rest)] if rest else []
        return deltas + answer.calls[len(sent_calls) :]

    def _contradiction(self) -> Exception:
        count("stream-parity", CONTAINED)
        message = (
            "what was streamed contradicts the complete parse of the answer. Send the request again without "
            "streaming."
        )
        warn_once(f"stream-parity: a request ended in an error, because {message}")
        serving = importlib.import_module("vllm.entrypoints.openai.chat_completion.serving")
        error: Exception = serving.GenerationError(f"vllm-overlay: {message}")
        return error
