"""Lets patches report a death, a freeze or a recovery. crash-reports writes a file for each."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from vllm_overlay import warning_instead

DEATH, FREEZE, RECOVERY = "death", "freeze", "recovery"


class Incident(NamedTuple):
    kind: str
    summary: str
    """This must hold nothing from a request, and therefore no exception's message."""
    error: BaseException | None = None
    stacks: Mapping[str, str] = {}
    """The Python stacks of each process."""
    engine: object = None
    """The EngineCore, if it is in this process."""
    history: bytes = b""
    """The records of the engine's last steps, if the engine is in another process."""


writer: Callable[[Incident], None] | None = None


def report(incident: Incident) -> None:
    if writer:
        with warning_instead("a report could not be written"):
            writer(incident)
