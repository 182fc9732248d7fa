"""Replaces one object's method for a while. Unlike a wrapper on its class, that costs other steps nothing."""

import inspect
from collections.abc import Callable
from typing import Any


def shadow(owner: object, name: str, function: Callable[..., Any]) -> Callable[[], bool]:
    """Returns what undoes it, which fails while another's function stands over this one."""
    # Not by `vars(owner)`, after which Python 3.12 calls all the owner's methods more slowly.
    earlier, of_class = getattr(owner, name), inspect.getattr_static(type(owner), name, None)
    was_own = not hasattr(of_class, "__get__") or of_class.__get__(owner, type(owner)) != earlier

    def undo() -> bool:
        if getattr(owner, name) is not function:
            return False
        if was_own:
            setattr(owner, name, earlier)
        else:
            delattr(owner, name)
        return True

    setattr(owner, name, function)
    return undo


def spy_on(owner: object, name: str, step: Callable[..., Any]) -> Callable[[], None]:
    """`step` gets each call's result and then its arguments, and returns the result. Returns what ends it."""
    method, is_over = getattr(owner, name), False

    def spy(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        return result if is_over else step(result, *args, **kwargs)

    def stop() -> None:
        nonlocal is_over
        is_over = True
        undo()

    undo = shadow(owner, name, spy)
    return stop
