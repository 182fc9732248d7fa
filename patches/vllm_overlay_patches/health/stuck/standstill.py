"""Tells a stuck engine from a busy one, by its status reports (pulses) and its processes' CPU time."""

from collections import deque
from typing import NamedTuple

REST, STEP, CALL, OTHER = "rest", "step", "call", "other"
VERDICTS = BLOCKED, SPINNING = "blocked", "spinning"
BUSY_SHARE = 0.05
"""This is a fraction of one core. The threads of an idle process use less."""
SLOWEST_TOKENS_A_SECOND = 200
"""A process that waits for its device may use no CPU, so a large step is given longer."""


class Limits(NamedTuple):
    blocked: float = 90
    spinning: float = 1800


class Pulse(NamedTuple):
    place: str
    turn: int
    """This number changes unless the loop is still in the call in which the last pulse found it."""
    steps: int | None
    """The number of steps that computed a token, or None if this engine's steps are not counted."""
    tokens: int
    has_work: bool
    is_excused: bool
    """The engine is paused or asleep, or waits for a client's streaming input."""
    waits_for_others: bool
    machine: str
    pid: int


class Standstill:
    def __init__(self, limits: Limits) -> None:
        self.last: Pulse | None = None
        self.is_held: bool
        """The loop is where the last pulse found it."""
        self._limits = limits
        self._clear()

    def note(self, seconds: float, pulse: Pulse | None) -> None:
        """`pulse` is None if the engine has not answered."""
        last, self.last = self.last, pulse or self.last
        was_held, self.is_held = self.is_held, pulse is None or (last is not None and pulse.turn == last.turn)
        self._is_silent = pulse is None
        if pulse and (last is None or (was_held and not self.is_held) or self._is_well(pulse, last)):
            self._clear()
        else:
            self.seconds += seconds

    def note_work(self, seconds: float, work: float) -> None:
        """`work` is how long the busiest process has computed in those seconds."""
        self._work.append((seconds, work))
        while (
            len(self._work) > 1 and sum(each for each, _ in self._work) - self._work[0][0] >= self._allowed()
        ):
            self._work.popleft()

    def could_be_blocked(self) -> bool:
        """If not, it may rightly be waiting for something invisible, and only the longer limit applies."""
        if not self.is_held or self.is_compiling or self.last is None or self.last.waits_for_others:
            return False
        if self._is_silent:
            return self.last.place == STEP or not (self.last.is_excused or self.last.place == CALL)
        return self.last.place == STEP

    def due_verdict(self) -> str | None:
        if self.seconds >= self._limits.spinning:
            return SPINNING
        seconds, work = (sum(each[column] for each in self._work) for column in (0, 1))
        is_blocked = self.could_be_blocked() and seconds >= self._allowed() and work < BUSY_SHARE * seconds
        return BLOCKED if is_blocked else None

    def describe(self, verdict: str) -> str:
        if self._is_silent:
            return "its process does not answer"
        if not self.is_held:
            return "its loop turns, and schedules none of the requests that wait"
        what = "a step" if self.last and self.last.place == STEP else "a call"
        return f"{what} has not returned" + ", and nothing computes" * (verdict == BLOCKED)

    def _is_well(self, pulse: Pulse, last: Pulse) -> bool:
        if pulse.place == REST or not pulse.has_work or pulse.steps != last.steps:
            return True
        if self.is_held:
            return pulse.is_excused and pulse.place != STEP
        return pulse.is_excused or pulse.steps is None

    def _allowed(self) -> float:
        tokens = self.last.tokens if self.last and self.last.place == STEP else 0
        return max(self._limits.blocked, tokens / SLOWEST_TOKENS_A_SECOND)

    def _clear(self) -> None:
        self.seconds = 0.0
        self.verdict: str | None = None
        """The verdict stands until the engine makes progress."""
        self.is_held = self.is_compiling = self._is_silent = False
        self._work: deque[tuple[float, float]] = deque()
