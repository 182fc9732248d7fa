"""Sends the parts of a stream's tool calls late, and only once they have been checked.

What has not been sent cannot be wrong. A short call thus comes from the complete parse, and so does the end
of a long one, which is where streaming parsers mostly fail.
"""

from collections import deque
from dataclasses import replace

from vllm_overlay_patches.compat.parsers import Parsing
from vllm_overlay_patches.parsers.stream_parity.answer import Call
from vllm_overlay_patches.parsers.stream_parity.arguments import are_complete, are_faithful, remainder

_DELAY = 200
"""A part of a call is sent once the model has written this many more characters."""
_GROWTH_BETWEEN_CHECKS = 1.02
"""A check reads all of a call's arguments, so one at every step would take quadratic time."""


class CallSender:
    def __init__(self, parsing: Parsing, reported: list[Call], model_text: list[str]) -> None:
        """Both lists grow as the answer does."""
        self.sent: list[Call] = []
        self._parsing, self._reported, self._model_text = parsing, reported, model_text
        self._delayed: deque[tuple[int, int, int]] = deque()
        """For each step: the position in the text, the index of the last call, and its arguments' length."""
        self._index = self._checked_length = self._trusted_length = 0
        self._is_stalled = False

    def due(self, position: int) -> list[Call]:
        """Returns the deltas to send when the model has written `position` characters."""
        self._delayed.append((position, len(self._reported) - 1, len(self._reported[-1].arguments)))
        last, length = -1, 0
        while self._delayed[0][0] <= position - _DELAY:
            _, last, length = self._delayed.popleft()
        deltas = []
        while self._index <= last and not self._is_stalled:
            call = self._reported[self._index]
            if call.name not in self._parsing.tools:
                break
            if call.index == last:
                deltas.append(self._send(call, self._trusted_part(call, length)))
                break
            if are_complete(call.arguments) and self._is_faithful(call):
                deltas.append(self._send(call, call.arguments))
                self._index, self._checked_length, self._trusted_length = self._index + 1, 0, 0
            else:
                self._is_stalled = True  # the complete parse supplies the rest
        return [delta for delta in deltas if delta.name or delta.arguments]

    def missing(self, complete: list[Call]) -> list[Call] | None:
        """Returns the last deltas, or None if what was sent is not the beginning of the complete calls.

        Those calls take on the ids and the spelling that the client has.
        """
        if [call.name for call in self.sent] != [call.name for call in complete[: len(self.sent)]]:
            return None
        deltas = []
        for sent, reported, wanted in zip(self.sent, self._reported, complete, strict=False):
            rest = remainder(sent.arguments, reported.arguments[len(sent.arguments) :], wanted.arguments)
            if rest is None or (rest.strip() and sent is not self.sent[-1]):
                return None
            wanted.id, wanted.arguments = sent.id, sent.arguments + rest
            deltas = [Call(sent.index, arguments=rest)] if rest else []
        return deltas + complete[len(self.sent) :]

    def _trusted_part(self, call: Call, length: int) -> str:
        if (
            length > self._trusted_length
            and len(call.arguments) > self._checked_length * _GROWTH_BETWEEN_CHECKS
        ):
            self._checked_length = len(call.arguments)
            if self._is_faithful(call):
                self._trusted_length = len(call.arguments)
        # Some parsers close the object after each argument, so a closing bracket waits for what follows.
        return call.arguments[: min(length, self._trusted_length)].rstrip("}] \n")

    def _is_faithful(self, call: Call) -> bool:
        return are_faithful(call.arguments, self._parsing.tools[call.name], "".join(self._model_text))

    def _send(self, call: Call, arguments: str) -> Call:
        """Returns the delta after which the client has this much of a call's arguments."""
        if call.index == len(self.sent):
            call_id = call.id or self._parsing.new_call_id(call.name, call.index)
            self.sent.append(Call(call.index, call.name, arguments, call_id))
            return replace(self.sent[-1])
        sent = self.sent[call.index]
        delta, sent.arguments = Call(call.index, arguments=arguments[len(sent.arguments) :]), arguments
        return delta
