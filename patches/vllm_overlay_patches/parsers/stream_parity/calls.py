"""Sends the parts of a stream's tool calls late, and only once they have been checked.

What has not been sent cannot be wrong. A short call thus comes from the complete parse, and so does the end
of a long one, which is where streaming parsers mostly fail.
"""

from dataclasses import replace

from vllm_overlay_patches.compat.parsers import Parsing
from vllm_overlay_patches.parsers.stream_parity.answer import Call
from vllm_overlay_patches.parsers.stream_parity.arguments import are_complete, are_faithful, remainder

_DELAY = 200
"""A part of a call is sent once the model has written this many more characters."""
_GROWTH_BETWEEN_CHECKS = 1.03
"""A check reads all of a call's arguments, so one at every step would take quadratic time."""


class CallSender:
    def __init__(self, parsing: Parsing, reported: list[Call], model_text: list[str]) -> None:
        """Both lists grow as the answer does."""
        self.sent: list[Call] = []
        self._parsing, self._reported, self._model_text = parsing, reported, model_text
        self._beginnings: list[int] = []
        """The position in the model's text at which each call was first reported."""
        self._index = self._checked_length = self._trusted_length = 0
        self._length = self._grown_at = 0
        self._is_stalled = False

    def due(self, position: int) -> list[Call]:
        """Returns the deltas to send when the model has written `position` characters."""
        beginnings, deltas = self._beginnings, []
        while len(beginnings) < len(self._reported):
            beginnings.append(position)
        while not self._is_stalled and position - beginnings[self._index] >= _DELAY:
            call, following = self._reported[self._index], self._index + 1
            if call.name not in self._parsing.tools:
                break
            if following == len(beginnings) or position - beginnings[following] < _DELAY:
                deltas += self._send(call, self._trusted_length_due(call, position))
                break
            if are_complete(call.arguments) and self._is_faithful(call):
                deltas += self._send(call, len(call.arguments))
                self._index, self._checked_length, self._trusted_length, self._length = following, 0, 0, 0
            else:
                self._is_stalled = True  # the complete parse supplies the rest
        return deltas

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

    def _trusted_length_due(self, call: Call, position: int) -> int:
        arguments = call.arguments
        if len(arguments) != self._length:
            self._length, self._grown_at = len(arguments), position
        due = self._length + position - self._grown_at - _DELAY
        if due > self._trusted_length and self._length > self._checked_length * _GROWTH_BETWEEN_CHECKS:
            self._checked_length = self._length
            if self._is_faithful(call):
                # Some parsers close the object after each argument, so a bracket waits for what follows.
                self._trusted_length = len(arguments.rstrip("}] \n"))
        return max(0, min(due, self._trusted_length))

    def _is_faithful(self, call: Call) -> bool:
        return are_faithful(call.arguments, self._parsing.tools[call.name], "".join(self._model_text))

    def _send(self, call: Call, length: int) -> list[Call]:
        """Returns the delta, if any is needed, after which the client has this much of the arguments."""
        if call.index == len(self.sent):
            call_id = call.id or self._parsing.new_call_id(call.name, call.index)
            self.sent.append(Call(call.index, call.name, call.arguments[:length], call_id))
            return [replace(self.sent[-1])]
        sent = self.sent[call.index]
        more = call.arguments[len(sent.arguments) : length]
        sent.arguments += more
        return [Call(call.index, "", more)] if more else []
