"""State that belongs to one of vLLM's objects or to one call, since a process may hold several engines."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

_Kind = TypeVar("_Kind")
_Result = TypeVar("_Result")


def attached(owner: object, kind: Callable[..., _Kind], *arguments: object) -> _Kind:
    """Returns the owner's `kind(*arguments)`, which is created when it is first asked for."""
    try:
        found: _Kind = owner.__dict__["_overlay_state"][kind]
    except KeyError:
        found = vars(owner).setdefault("_overlay_state", {}).setdefault(kind, kind(*arguments))
    return found


def noting(variable: ContextVar[_Kind], value: _Kind, call: Callable[[], _Result]) -> _Result:
    """Makes the call with the variable set, for the callbacks that run inside it."""
    earlier = variable.set(value)
    try:
        return call()
    finally:
        variable.reset(earlier)
