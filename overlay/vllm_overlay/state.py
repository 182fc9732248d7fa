"""The states that a patch can have in a process."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

COUNTING = "VLLM_OVERLAY is observe, so it only counts and logs"
"""The reason why a patch is `off` although its checks run."""


class State(str, Enum):
    APPLIED = "applied"
    WAITING = "waiting"
    NOT_NEEDED = "not-needed"
    OFF = "off"
    UNRECOGNISED = "unrecognised"
    FAILED = "failed"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class PatchStatus:
    name: str
    state: State
    reason: str

    @property
    def broken(self) -> bool:
        return self.state in (State.UNRECOGNISED, State.FAILED)


# A process that never imports a patch's target says the least about it.
_MOST_TELLING = (State.FAILED, State.UNRECOGNISED, State.OFF, State.APPLIED, State.NOT_NEEDED, State.WAITING)


def overall(statuses: Iterable[PatchStatus]) -> list[PatchStatus]:
    """Merges the statuses from a server's processes into one for each patch."""
    by_patch: dict[str, list[PatchStatus]] = {}
    for status in statuses:
        by_patch.setdefault(status.name, []).append(status)
    return [min(each, key=lambda status: _MOST_TELLING.index(status.state)) for each in by_patch.values()]
