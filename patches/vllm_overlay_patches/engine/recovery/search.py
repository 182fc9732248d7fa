"""Finds the request that causes a recurring fault, by halving the group of requests that run.

A group is cleared once each member has generated some tokens or has finished. It then keeps running.
"""

from collections import deque
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar


class _Progressing(Protocol):
    @property
    def progress(self) -> int: ...

    @property
    def turns(self) -> object:
        """This is empty if the request has finished, or waits for its client's next input chunk."""


Suspect = TypeVar("Suspect", bound=_Progressing)


class Search(Generic[Suspect]):
    def __init__(self, suspects: list[Suspect], tokens: int, site: Hashable) -> None:
        self.sites = {site}
        """The places in the code at which the fault has been seen."""
        self._tokens = tokens
        # each with the tokens that clear it; the next one is last
        self._groups: list[tuple[list[Suspect], int]] = []
        self._on_trial: deque[tuple[Suspect, int]] = deque()
        self._cleared: list[Suspect] = []
        self._admitted = 0  # since the last fault
        self._split(suspects)

    def is_between_groups(self) -> bool:
        while self._on_trial and _has_passed(*self._on_trial[0]):
            self._cleared.append(self._on_trial.popleft()[0])
        return not self._on_trial

    def next_group(self) -> list[Suspect]:
        """Returns an empty list once the search is over."""
        while self._groups:
            members, tokens = self._groups.pop()
            if members := [each for each in members if each.turns]:
                self._on_trial.extend((each, each.progress + tokens) for each in members)
                self._admitted += len(members)
                return members
        return []

    def fail(self, site: Hashable) -> Suspect | None:
        """The fault has shown again. Returns the request that has caused it alone, if one has."""
        self._cleared += [each for each, goal in self._on_trial if _has_passed(each, goal)]
        suspects = [each for each, goal in self._on_trial if not _has_passed(each, goal)]
        is_proof = len(suspects) == self._admitted == 1 and site in self.sites
        self._on_trial.clear()
        self._admitted = 0
        self.sites.add(site)
        if is_proof:
            return suspects[0]
        self._split(suspects)
        return None

    def let_the_cleared_run(self, tokens: int) -> None:
        """Cleared requests go before the next group, so that a flood of bad ones cannot starve them."""
        self._groups.append((self._cleared, tokens))
        self._cleared = []

    def _split(self, suspects: list[Suspect]) -> None:
        half = (len(suspects) + 1) // 2
        self._groups += [(suspects[half:], self._tokens), (suspects[:half], self._tokens)]


def _has_passed(suspect: _Progressing, goal: int) -> bool:
    return not suspect.turns or suspect.progress >= goal
