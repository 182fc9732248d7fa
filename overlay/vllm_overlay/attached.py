"""State that belongs to one of vLLM's objects or to one call, since a process may hold several engines."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

_Kind = TypeVar("_Kind")
_Result = TypeVar("_Result")


def attached(owner: object, kind: Callable[..., _Kind], *arguments: object) -> _Kind:
    """The owner's `kind(*arguments)`, which is made when it is first asked for."""
    kept, key = vars(owner), f"_overlay {kind.__module__}.{kind.__qualname__}"
    found: _Kind = kept[key] if key in kept else kept.setdefault(key, kind(*arguments))
    return found


def noting(variable: ContextVar[_Kind], value: _Kind, call: Callable[[], _Result]) -> _Result:
    """Makes the call with the variable set, for the steps that run within it."""
    earlier = variable.set(value)
    try:
        return call()
    finally:
        variable.reset(earlier)
