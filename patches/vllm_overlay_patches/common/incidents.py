"""Where patches tell of a death, a freeze or a recovery. `crash-reports` writes each down."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from vllm_overlay import warning_instead

KINDS = DEATH, FREEZE, RECOVERY = "death", "freeze", "recovery"


class Incident(NamedTuple):
    kind: str
    summary: str
    """It must hold nothing of a request, and so no error's message."""
    error: BaseException | None = None
    stacks: Mapping[str, str] = {}
    """By process."""
    engine: object = None
    """If it is in this process."""
    history: bytes = b""
    """The engine's, if it is in another."""


writer: Callable[[Incident], None] | None = None


def report(incident: Incident) -> None:
    if writer:
        with warning_instead("a report could not be written"):
            writer(incident)
