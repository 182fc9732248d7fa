"""What a reproduction is made of."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from vllm_overlay.errors import describe
from vllm_overlay.versions import spans


class Fault(Exception):
    """Raised by a case that saw its fault. No other exception or crash counts as the fault."""

    @classmethod
    @contextlib.contextmanager
    def on(cls, *kinds: type[Exception], saying: str = "the engine dies") -> Iterator[None]:
        """Treats an exception of these kinds in the block as the fault."""
        try:
            yield
        except kinds as error:
            raise cls(f"{saying}: {describe(error)}") from error


class ClearerError(Exception):
    """Raised by a case whose work still fails, though with an error that names the cause."""


class NotTried(Exception):
    """Raised by a case that this install cannot run. The message says what it lacks."""


@dataclass(frozen=True)
class Case:
    """One way to provoke a fault. `run` gets a process of its own, and returns if all is well."""

    name: str
    run: Callable[[], None]
    stand_in: str | None = None
    """Names the fake that takes the place of the device or the model, if there is one."""
    control: Callable[[], None] | None = None
    """The same setup without the trigger. It must return on stock and patched. Cases may share one."""
    fails_on: str | None = None
    """Where stock must show the fault, such as "0.19-0.25, 0.30-". By default, the patch's releases."""

    def __post_init__(self) -> None:
        spans(self.fails_on or "")


class Cases(list[Case]):
    """A list of cases that share a fake and, unless one names its own, a control."""

    def __init__(self, stand_in: str | None = None, control: Callable[[], None] | None = None) -> None:
        self._stand_in, self._control = stand_in, control

    def add(self, name: str, run: Callable[..., None], /, *args: object, **options: Any) -> None:
        """`run` gets the arguments, and the options other than `fails_on` and `control`."""
        control, fails_on = options.pop("control", self._control), options.pop("fails_on", None)
        self.append(Case(name, partial(run, *args, **options), self._stand_in, control, fails_on))
