"""Decides which requests run after a fault: all of them, or one group at a time if the fault recurs."""

from collections.abc import Callable
from traceback import walk_tb
from typing import NamedTuple

from vllm_overlay_patches.common import arrivals
from vllm_overlay_patches.compat.engine import Engine
from vllm_overlay_patches.compat.front_end import prompt_length
from vllm_overlay_patches.engine.recovery import stalls
from vllm_overlay_patches.engine.recovery.budget import Budget, Exhausted
from vllm_overlay_patches.engine.recovery.journal import Entry, Journal
from vllm_overlay_patches.engine.recovery.search import Search

STEPS_TO_BE_CLEARED = 4
LONGER_EACH_TIME = 8
"""A search that finds no culprit is followed by a longer one, since the fault may be intermittent."""
TOKENS_BETWEEN_SEARCHES = 64


class _Accused(NamedTuple):
    entry: Entry
    fingerprint: bytes
    reason: str
    canary: Entry


class Triage:
    def __init__(self, engine: Engine, journal: Journal, end: Callable[[Entry, str], None]) -> None:
        self._budget = Budget()
        self.is_holding = False
        """Some requests have not been replayed yet, and new requests wait for them."""
        self._search: Search[Entry] | None = None
        self._engine, self._journal, self._end = engine, journal, end
        self._accused: _Accused | None = None

    def fault(self, error: BaseException) -> None:
        """Raises `Exhausted` if the engine must give up."""
        site, self.is_holding = _site_of(error), True
        if self._accused:
            raise Exhausted("it cannot serve the plainest request")
        if self._search and not self._search.is_between_groups():
            if culprit := self._search.fail(site):
                canary = self._journal.add(arrivals.canary(culprit.first))
                fingerprint = arrivals.fingerprint(culprit.first)
                self._accused = _Accused(culprit, fingerprint, self._reason(culprit, error), canary)
            return
        self._budget.charge(site)
        self._search = None
        if suspects := self._journal.runnable():
            repeats = self._budget.faults_since(min(each.arrived_at for each in suspects), site) - 1
            if repeats > 0:
                drafts = getattr(self._engine.scheduler, "num_spec_tokens", 0)
                tokens = STEPS_TO_BE_CLEARED * (1 + drafts) * LONGER_EACH_TIME ** (repeats - 1)
                self._search = Search(sorted(suspects, key=lambda each: each.first.priority), tokens, site)

    def is_due(self) -> bool:
        """Tells whether `next_to_run` has requests to give."""
        if self._accused:
            return not (self._accused.canary.turns and self._accused.canary.is_admitted)
        return self.is_holding and (self._search is None or self._search.is_between_groups())

    def next_to_run(self) -> list[Entry]:
        if self._accused and self._accused.canary.turns:
            return [self._accused.canary]
        if self._accused and self._search:
            self._convict(self._accused, self._search)
        if self._search and (group := self._search.next_group()):
            return group
        self._search, self.is_holding = None, False
        return self._journal.runnable()

    def note_served(self, entry: Entry) -> None:
        if not (self._accused and entry is self._accused.canary):
            self._budget.culprits_in_a_row = 0

    def reason_to_refuse(self, entry: Entry) -> str | None:
        if entry.progress or not self._budget.recent_convictions():
            return None
        return self._budget.reason_to_refuse(arrivals.fingerprint(entry.first))

    def _convict(self, accused: _Accused, search: Search[Entry]) -> None:
        self._accused = None
        entry, reason = accused.entry, accused.reason
        self._budget.convict(entry.arrived_at, search.sites, accused.fingerprint, reason)
        if self._journal.get(entry.name) is entry:
            self._end(entry, reason)
        if self._budget.recent_convictions() > 1:
            search.let_the_cleared_run(TOKENS_BETWEEN_SEARCHES)

    def _reason(self, entry: Entry, error: BaseException) -> str:
        if not isinstance(error, stalls.Stalled):
            return f"the engine raises {type(error).__name__} whenever it runs"
        turns = [*entry.past, entry.turns[0]]
        tokens = entry.progress + sum(prompt_length(turn.arrival) for turn in turns)
        return stalls.why_unschedulable(self._engine.scheduler, tokens)


def _site_of(error: BaseException) -> tuple[object, ...]:
    frame, line = list(walk_tb(error.__traceback__))[-1]
    return type(error), frame.f_code.co_filename, line
