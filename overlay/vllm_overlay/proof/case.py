"""What a reproduction is made of."""

from collections.abc import Callable
from dataclasses import dataclass


class Fault(Exception):
    """Raised by a case that saw its fault. No other exception or crash counts as the fault."""


@dataclass(frozen=True)
class Case:
    """One way to provoke a fault. `run` gets a process of its own, and returns if all is well."""

    name: str
    run: Callable[[], None]
    stand_in: str | None = None
    """What plays the device or the model, if anything does."""
