"""Works out, from one event after another, what ended or held up a server, and what it survived."""

from collections import deque
from enum import IntEnum

from vllm_overlay.logs.causes import CONTAINED, FATAL, HANG, Cause

CONTAINED_KEPT = 5
OVERLAYS_VERDICT = "stuck"
"""This takes the place of an engine's name, for a hang that the overlay has reported."""
_LIFE_TO_CLEAR = 2
"""This counts lines of statistics. The first one after an error may cover only the work before it."""


class Weight(IntEnum):
    """How much a sign of a death says about its cause."""

    ECHO = 0
    SUMMARY = 1
    GONE = 2
    KILLED = 3
    ERROR = 4


class Timeline:
    def __init__(self) -> None:
        self.contained: deque[Cause] = deque(maxlen=CONTAINED_KEPT)
        self.has_served = False
        self.is_stopping = False
        """The server has been asked to stop."""
        self._suspects: dict[str, tuple[Cause, float]] = {}
        """For each process, an error that may prove fatal, and how much activity had been seen by then."""
        self._bystander: Cause | None = None
        self._cripple: Cause | None = None
        self._hangs: dict[str, Cause] = {}
        self._death: Cause | None = None
        self._weight, self._is_certain, self._life_at_death = Weight.ECHO, False, 0.0
        self._earlier: Cause | None = None
        self._life = 0.0

    def first_cause(self) -> Cause | None:
        """Returns the cause of the last death or hang, or else an error whose outcome is unknown."""
        return self._of_this_run() or self._earlier or self._first_suspect() or self._bystander

    def latest(self) -> Cause | None:
        return self._death or next(reversed(self._hangs.values()), None)

    def restart(self) -> None:
        self._earlier = self._of_this_run() or self._earlier or self._first_suspect()
        self._suspects, self._hangs, self._death, self._cripple = {}, {}, None, None
        self.has_served = self.is_stopping = False

    def live(self, amount: float = _LIFE_TO_CLEAR) -> None:
        self._life += amount
        if self._death and self._life - self._life_at_death >= _LIFE_TO_CLEAR:
            if self._is_certain:
                self.restart()
            else:
                self.contain(self._death)
                self._death = None
        self.has_served = True
        for process, (_, life_then) in list(self._suspects.items()):
            if self._life - life_then >= _LIFE_TO_CLEAR:
                self.contain(self._suspects.pop(process)[0])
        if self._bystander:
            self.contain(self._bystander)
            self._bystander = None

    def contain(self, cause: Cause) -> None:
        if self._death and self._death is not cause:
            self._death.extend_to(cause.quote.line)
        elif cause not in self.contained:
            cause.outcome = CONTAINED
            self.contained.append(cause)

    def recover(self) -> None:
        while self._suspects:
            self.contain(self._suspects.popitem()[1][0])

    def survive(self) -> None:
        """The engine is restarted, so whatever ended it or held it up has not ended the server."""
        # While there is no engine, vLLM's statistics show requests that make no progress.
        self._hangs = {name: each for name, each in self._hangs.items() if name == OVERLAYS_VERDICT}
        cause = self._of_this_run() or self._first_suspect()
        self._suspects, self._hangs, self._death, self._cripple = {}, {}, None, None
        self._bystander, self.is_stopping = None, False
        if cause:
            self.contain(cause)

    def suspect(self, cause: Cause, *, follows_from_earlier: bool = False) -> None:
        """A process that writes a second error has survived its first, unless one follows from the other."""
        if self._death:
            self.die(cause, Weight.ERROR, is_certain=False)
            return
        earlier = self._suspects.get(cause.process)
        if earlier and (follows_from_earlier or earlier[0] is cause):
            return
        if earlier:
            self.contain(earlier[0])
        self._suspects[cause.process] = cause, self._life

    def note(self, cause: Cause) -> None:
        """Records an error that cannot be what ended an engine."""
        if not (self._death or self.is_stopping):  # requests that a shutdown cuts off log errors
            self._bystander = cause

    def cripple(self, cause: Cause) -> None:
        """Records an error after which the running requests may finish, but no new one will."""
        if not (self._death or self.is_stopping):
            self._cripple = self._cripple or cause

    def hang(self, engine: str, cause: Cause) -> None:
        if not (self._death or self.is_stopping):
            self._hangs.setdefault(engine, cause)

    def move(self, engine: str) -> Cause | None:
        return self._hangs.pop(engine, None)

    def die(self, cause: Cause, weight: Weight, *, is_certain: bool = True) -> None:
        if cause in self.contained:  # a later link of its chain shows otherwise
            self.contained.remove(cause)
        if self._death is None:
            if weight < Weight.KILLED and self.is_stopping:
                return
            if weight <= Weight.SUMMARY and self._earlier and not (self.has_served or self._suspects):
                return  # one of several engines was still starting when another died
            self._begin_dying(cause, weight)
        elif weight > self._weight and (self._weight <= Weight.SUMMARY or weight is Weight.KILLED):
            cause.frame = cause.frame or (self._death.frame if self._weight is Weight.GONE else None)
            cause.lines = range(self._death.lines.start, cause.lines.stop)
            self._death, self._weight = cause, weight
        assert self._death is not None
        self._is_certain |= is_certain
        self._death.extend_to(cause.quote.line)
        if weight in (Weight.GONE, Weight.KILLED) and self._weight is Weight.ERROR:
            self._death.ending = cause.quote if weight is Weight.KILLED else self._death.ending or cause.quote

    def _begin_dying(self, cause: Cause, weight: Weight) -> None:
        own = self._suspects.get(cause.process, (cause,))[0]
        is_independent = (
            weight is Weight.ERROR and cause.form == "exception" and "Worker" not in cause.process
        )
        if own is not cause and is_independent:
            self.contain(self._suspects.pop(cause.process)[0])
        suspect = self._cripple or self._first_suspect()
        is_from_outside = cause.signal == "SIGKILL" or cause.kind == "out of memory"
        if suspect and not (is_from_outside and Weight.ECHO < weight < Weight.ERROR):
            cause, weight = suspect, Weight.ERROR
        self._death, self._weight, self._is_certain, self._life_at_death = cause, weight, False, self._life
        self._suspects = {}

    def _first_suspect(self) -> Cause | None:
        return min((cause for cause, _ in self._suspects.values()), key=_line_of, default=None)

    def _of_this_run(self) -> Cause | None:
        hang = min(self._hangs.values(), key=_line_of, default=None)
        stuck = self._hangs.get(OVERLAYS_VERDICT)
        if self._death and not (stuck and self._weight < Weight.ERROR):  # or it was ended for being stuck
            self._death.outcome = FATAL
            return self._death
        if cause := self._cripple or (hang and (self._first_suspect() or stuck or hang)):
            cause.outcome = HANG
        return cause


def _line_of(cause: Cause) -> int:
    return cause.quote.line
