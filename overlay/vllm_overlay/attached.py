"""State that belongs to one of vLLM's objects or to one call, since a process may hold several engines."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

_Kind = TypeVar("_Kind")
_Result = TypeVar("_Result")
_STATE = "_overlay_state"
_being_set: dict[tuple[int, str], object] = {}


def attached(owner: object, kind: Callable[..., _Kind], *arguments: object) -> _Kind:
    """The owner's `kind(*arguments)`, which is made when it is first asked for.

    A kind with `_overlay_as` also becomes the owner's attribute of that name, for a step's condition to read.
    """
    try:
        found: _Kind = object.__getattribute__(owner, _STATE)[kind]
    except (AttributeError, KeyError):
        state = _own(owner, _STATE, {})
        found = state[kind] if kind in state else state.setdefault(kind, kind(*arguments))
        if name := getattr(kind, "_overlay_as", None):
            _own(owner, name, found)
    return found


def _own(owner: object, name: str, default: object) -> Any:
    """As `vars(owner).setdefault`, after which Python 3.12 would call all the owner's methods more slowly."""
    key = id(owner), name
    default = _being_set.setdefault(key, default)  # threads agree with no lock, which a fork could inherit
    try:
        return object.__getattribute__(owner, name)
    except AttributeError:
        try:
            object.__setattr__(owner, name, default)
        except TypeError:  # a C type that sets attributes in its own way
            return vars(owner).setdefault(name, default)
        return default
    finally:
        _being_set.pop(key, None)


def noting(variable: ContextVar[_Kind], value: _Kind, call: Callable[[], _Result]) -> _Result:
    """Makes the call with the variable set, for the steps that run within it."""
    earlier = variable.set(value)
    try:
        return call()
    finally:
        variable.reset(earlier)
