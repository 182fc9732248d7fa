"""State that belongs to one of vLLM's objects or to one call, since a process may hold several engines."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

_Kind = TypeVar("_Kind")
_Result = TypeVar("_Result")


def attached(owner: object, kind: Callable[..., _Kind], *arguments: object) -> _Kind:
    """The owner's `kind(*arguments)`, which is made when it is first asked for.

    A kind with `_overlay_as` also becomes the owner's attribute of that name, for a step's condition to read.
    """
    try:
        found: _Kind = owner.__dict__["_overlay_state"][kind]
    except KeyError:
        found = vars(owner).setdefault("_overlay_state", {}).setdefault(kind, kind(*arguments))
        if name := getattr(kind, "_overlay_as", None):
            vars(owner)[name] = found
    return found


def noting(variable: ContextVar[_Kind], value: _Kind, call: Callable[[], _Result]) -> _Result:
    """Makes the call with the variable set, for the steps that run within it."""
    earlier = variable.set(value)
    try:
        return call()
    finally:
        variable.reset(earlier)
