"""What can be said about a patch in this process."""

from dataclasses import dataclass
from enum import Enum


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
