"""Decides, after each death, whether to start another engine and how."""

import math
import time
from dataclasses import dataclass

from vllm_overlay.settings import RESTARTS, read_count
from vllm_overlay_patches.health.restart import causes, safer
from vllm_overlay_patches.health.restart.coverage import RESTARTS_IN_AN_HOUR

SECONDS_IN_AN_HOUR = 3600
REPEAT_SECONDS = 600
"""A death repeats the last one if it has the same cause, and the engine has served for less than this."""
TRIAL_TOKENS = (8, 64, 512)
"""A search that finds no culprit is followed by a longer one, since the fault may need more steps."""


class Exhausted(Exception):
    pass


@dataclass
class _Streak:
    """Deaths in a row that had the same cause."""

    cause: str
    earlier_measures: tuple[str, ...]
    deaths: int = 0
    searches: int = 0


class Policy:
    def __init__(self, has_speculation: bool) -> None:
        self.trial_tokens = 0
        """If this is not 0, the next engine first runs each request alone, for that many tokens."""
        self.measures: tuple[str, ...] = ()
        """The ways in which the next engine's configuration is safer than the operator's."""
        self._untried = {safer.SMALLER_KV_CACHE, *([safer.NO_SPECULATION] if has_speculation else [])}
        self._limit = read_count(RESTARTS, RESTARTS_IN_AN_HOUR)
        self._restarts: list[float] = []
        self._streak = _Streak("", ())
        self._ready_at = -math.inf
        self._convicted_at: dict[str, float] = {}

    def note_ready(self) -> None:
        self._ready_at = time.monotonic()

    def note_death(self, cause: str, on_trial: str) -> bool:
        """Returns True if the request `on_trial`, which was running alone, is the culprit."""
        is_culprit = False
        if cause == causes.FAILED_START:
            self._untried -= set(self.measures)  # they may be why it did not start
            self.measures = ()
        elif cause != self._streak.cause or time.monotonic() - self._ready_at > REPEAT_SECONDS:
            self._streak, self.trial_tokens = _Streak(cause, self.measures, deaths=1), 0
        elif is_culprit := bool(on_trial):
            self._convict(on_trial)
        else:
            self._search(cause)
        self._charge()
        return is_culprit

    def obstacle(self) -> str | None:
        """Tells whether the budget would allow another restart."""
        if sum(map(_is_recent, self._restarts)) < self._limit:
            return None
        return f"it has used its {self._limit} restarts for this hour ({RESTARTS})"

    def culprits(self) -> dict[str, float]:
        """Returns each culprit's fingerprint, and the time until which it is refused."""
        self._convicted_at = {each: at for each, at in self._convicted_at.items() if _is_recent(at)}
        return {each: at + SECONDS_IN_AN_HOUR for each, at in self._convicted_at.items()}

    def _search(self, cause: str) -> None:
        self.trial_tokens = TRIAL_TOKENS[min(self._streak.searches, len(TRIAL_TOKENS) - 1)]
        self._streak.deaths += 1
        self._streak.searches += 1
        helpful = {
            safer.NO_SPECULATION: cause != causes.KILLED,
            safer.SMALLER_KV_CACHE: cause == causes.OUT_OF_MEMORY,
        }
        self.measures = tuple(
            each
            for each, helps in helpful.items()
            if each in self.measures or (helps and each in self._untried)
        )

    def _convict(self, fingerprint: str) -> None:
        """All the restarts that it took count as one. The streak goes on, as there may be another culprit."""
        self._convicted_at[fingerprint] = time.monotonic()
        del self._restarts[max(0, len(self._restarts) - self._streak.deaths) :]
        self.measures, self.trial_tokens = self._streak.earlier_measures, 0
        self._streak.deaths = self._streak.searches = 0

    def _charge(self) -> None:
        if obstacle := self.obstacle():
            raise Exhausted(obstacle)
        self._restarts = [*filter(_is_recent, self._restarts), time.monotonic()]


def _is_recent(moment: float) -> bool:
    return time.monotonic() - moment < SECONDS_IN_AN_HOUR
