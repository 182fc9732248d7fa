"""Keeps all that is trusted after a fault: each request as it arrived, and the tokens sent for it."""

import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec


def copy_of(arrival: Any) -> Any:
    """Copies an `EngineCoreRequest`, along with the parts that a scheduler or a worker may change."""
    return msgspec.structs.replace(
        arrival,
        prompt_token_ids=copy.copy(arrival.prompt_token_ids),
        mm_features=arrival.mm_features and list(map(copy.copy, arrival.mm_features)),
    )


@dataclass
class Turn:
    arrival: Any
    """vLLM's EngineCoreRequest."""
    sent: list[int] = field(default_factory=list)


class Entry:
    """One request. With streaming input it has a `Turn` for each input chunk, and otherwise just one."""

    def __init__(self, arrival: Any) -> None:
        self.name: str = arrival.request_id
        self.client: int = arrival.client_index
        self.first = arrival
        self.arrived_at = time.monotonic()
        self.past: list[Turn] = []
        self.turns = [Turn(arrival)]
        """The current input chunk, and those that wait behind it."""
        self.is_open: bool = arrival.resumable
        """More input chunks may still arrive."""
        self.request: Any = None
        """The `Request` that a scheduler last had for it."""
        self.is_admitted = False
        self.has_had_second_chance = False
        self._sent_in_the_past = 0

    @property
    def progress(self) -> int:
        return self._sent_in_the_past + (len(self.turns[0].sent) if self.turns else 0)

    def end_turn(self) -> None:
        if (turn := self.turns.pop(0)).sent:  # a chunk with no output was dropped by vLLM
            self.past.append(turn)
            self._sent_in_the_past += len(turn.sent)


class Journal:
    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self.sent: dict[str, list[int]] = {}
        """Each request's output tokens for its current input chunk. Every step appends to these."""

    def __iter__(self) -> Iterator[Entry]:
        return iter(list(self._entries.values()))

    def get(self, name: str) -> Entry | None:
        return self._entries.get(name)

    def runnable(self) -> list[Entry]:
        """Leaves out requests with streaming input that are waiting for their clients."""
        return [entry for entry in self if entry.turns]

    def add(self, arrival: Any) -> Entry:
        """Records a new request, a further input chunk, or the end of a request's streaming input."""
        if (entry := self.get(arrival.request_id)) is None:
            entry = self._entries[arrival.request_id] = Entry(arrival)
        elif arrival.resumable:
            entry.turns.append(Turn(arrival))
        else:
            entry.is_open = False
        self._settle(entry)
        return entry

    def end_turn(self, entry: Entry) -> None:
        entry.end_turn()
        self._settle(entry)

    def forget(self, name: str) -> None:
        self.sent.pop(name, None)
        if entry := self._entries.pop(name, None):
            # A search may still list the entry, and must not keep its prompt alive.
            entry.turns, entry.past, entry.first, entry.request = [], [], None, None

    def _settle(self, entry: Entry) -> None:
        if entry.turns:
            self.sent[entry.name] = entry.turns[0].sent
        elif entry.is_open:
            self.sent.pop(entry.name, None)
        else:
            self.forget(entry.name)
