"""What a reproduction is made of."""

from collections.abc import Callable
from dataclasses import dataclass

from vllm_overlay.versions import spans


class Fault(Exception):
    """Raised by a case that saw its fault. No other exception or crash counts as the fault."""


class ClearerError(Exception):
    """Raised by a case whose work still fails, though with an error that names the cause."""


class NotTried(Exception):
    """Raised by a case that this install cannot play. The message says what it lacks."""


@dataclass(frozen=True)
class Case:
    """One way to provoke a fault. `run` gets a process of its own, and returns if all is well."""

    name: str
    run: Callable[[], None]
    stand_in: str | None = None
    """What plays the device or the model, if anything does."""
    control: Callable[[], None] | None = None
    """The same rig with nothing provoked. It must return on both sides. Cases may share one."""
    fails_on: str | None = None
    """Where stock must show the fault, such as "0.19-0.25, 0.30-". By default, the patch's releases."""

    def __post_init__(self) -> None:
        spans(self.fails_on or "")
