"""Tells whether a call of a method reaches the wrapper that a patch put on a base class."""

from types import FunctionType
from typing import Any

_DEEPEST_WRAPPING = 32


def bypasser(running: type, name: str, wrapper: object) -> type | None:
    """Returns the class whose override cannot reach `wrapper`, if there is one."""
    for owner in running.__mro__:
        if name in vars(owner):
            if not isinstance(method := vars(owner)[name], FunctionType):
                return None  # nothing can be told of it
            layers = _layers(method)
            if any(layer is wrapper for layer in layers):
                return None
            if not any(_may_call_a_base(layer, name, owner.__mro__[1:]) for layer in layers):
                return owner
    return running


def _may_call_a_base(function: Any, name: str, bases: tuple[type, ...]) -> bool:
    """The name alone is not enough, since vLLM's own method may call another object's of the same name."""
    if name not in (names := _names_in(function)):
        return False
    reachable = [*map(function.__globals__.get, names), *map(_content, function.__closure__ or ())]
    by_name = {"super", "__bases__", "__base__", "__mro__", *(each.__name__ for each in bases)}
    return not by_name.isdisjoint(names) or any(each is base for each in reachable for base in bases)


def _layers(method: Any) -> list[Any]:
    """Returns the method and the functions that it holds, as a decorator does, in a closure or a global."""
    found, newest = [method], [method]
    for _ in range(_DEEPEST_WRAPPING):
        held = {id(each): each for layer in newest for each in _held_by(layer)}
        newest = [each for each in held.values() if not any(each is known for known in found)]
        found += newest
        if not newest:
            break
    return found


def _held_by(function: Any) -> list[Any]:
    # wrapt's proxies pass for functions. Other objects are not asked, since a lazy one would wake.
    if not isinstance(function, FunctionType):
        return []
    if hasattr(function, "__wrapped__"):
        return [function.__wrapped__]
    cells = [_content(cell) for cell in function.__closure__ or ()]
    named = [function.__globals__.get(name) for name in _names_in(function)]
    return [
        *cells,
        *(each for each in named if isinstance(each, FunctionType) and hasattr(each, "__wrapped__")),
    ]


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _names_in(function: Any) -> tuple[str, ...]:
    return function.__code__.co_names if isinstance(function, FunctionType) else ()
