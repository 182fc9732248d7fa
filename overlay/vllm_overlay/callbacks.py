"""The one wrapper that the overlay puts on a function. It calls the callbacks that patches have added.

A callback names only the parameters that it reads. The function gets the caller's arguments as they came.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from vllm_overlay.errors import Unrecognised

Function = Callable[..., Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
AROUND, BEFORE, AFTER = range(3)
CHAIN_ATTRIBUTE = "_overlay_chain"
_Result = TypeVar("_Result", covariant=True)


class Proceed(Protocol[_Result]):
    """Calls the wrapped function. `changes` are new values for parameters that the callback names."""

    def __call__(self, /, **changes: object) -> _Result: ...


class Callback:
    """A patch's function, and where it finds its arguments among those of the function that is wrapped."""

    def __init__(self, kind: int, function: Function, wrapped: Function, path: str, order: int = 0) -> None:
        self.kind, self.function, self.order = kind, function, order
        self.condition: Callback | None = None
        # The first parameter is `proceed` or the result, unless the callback runs before the function.
        wanted = list(inspect.signature(function).parameters.values())[kind != BEFORE :]
        offered = list(inspect.signature(wrapped).parameters.values()) if wanted else []
        self._places = {each.name: _place(index, each, offered, path) for index, each in enumerate(wanted)}
        positions = [position for position, _, _ in self._places.values()]
        self._leading = len(positions) if positions == list(range(len(positions))) else sys.maxsize

    def read(self, args: Arguments, kwargs: Keywords) -> Sequence[Any]:
        if len(args) >= self._leading:  # it names just the first few, which is the usual case
            return args[: self._leading]
        places = self._places.values()
        return [args[at] if at < len(args) else kwargs.get(name, default) for at, name, default in places]

    def change(self, args: Arguments, kwargs: Keywords, changes: Keywords) -> tuple[Arguments, Keywords]:
        for own_name, value in changes.items():
            at, name, _ = self._places[own_name]
            if at < len(args):
                args = (*args[:at], value, *args[at + 1 :])
            else:
                kwargs = {**kwargs, name: value}
        return args, kwargs


def _place(
    index: int, wanted: inspect.Parameter, offered: list[inspect.Parameter], path: str
) -> tuple[int, str, object]:
    """Returns the position, keyword and default under which a callback finds one of its parameters."""
    names = [each.name for each in offered if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    by_position = wanted.kind is wanted.POSITIONAL_ONLY or (index == 0 and names[:1] in (["self"], ["cls"]))
    name = names[index] if by_position and index < len(names) else wanted.name
    for position, each in enumerate(offered):
        if each.name == name and name in names:
            default = None if each.default is each.empty else each.default
            return sys.maxsize if each.kind is each.KEYWORD_ONLY else position, name, default
    if wanted.default is wanted.empty:
        raise Unrecognised(f"{path} takes ({', '.join(each.name for each in offered)}), and no {name}")
    return sys.maxsize, name, wanted.default


class Callbacks(NamedTuple):
    around: tuple[Callback, ...] = ()
    before: tuple[Callback, ...] = ()
    after: tuple[Callback, ...] = ()
    condition: Callback | None = None
    """If all the callbacks have the same condition, the wrapper skips them whenever it is false."""


def with_callback(added: Callback, earlier: Callbacks) -> Callbacks:
    """Adds a callback. One that several patches ask for runs only once."""
    distinct = {(each.kind, each.function): each for each in (*sum(earlier[:3], ()), added)}.values()
    ordered = sorted(distinct, key=lambda each: each.order)
    around, before, after = (tuple(each for each in ordered if each.kind == kind) for kind in range(3))
    is_shared = len({each.condition and each.condition.function for each in ordered}) == 1
    return Callbacks(around, before, after, added.condition if is_shared else None)


class Chain:
    """The callbacks of one function. They can come and go even after another tool has wrapped our wrapper."""

    def __init__(self, owner: object, name: str) -> None:
        self.slot = id(owner), name
        self.wrapper: Function | None = None
        self.callbacks = Callbacks()

    def wrap(self, original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            condition = self.callbacks.condition
            if condition and not condition.function(*condition.read(args, kwargs)):
                return original(*args, **kwargs)
            return _run(original, self.callbacks, 0, args, kwargs)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await wrapper(*args, **kwargs)

        return awaiting if inspect.iscoroutinefunction(original) else wrapper


def chain_of(function: object) -> Chain | None:
    """`functools.wraps` copies the attribute and wrapt forwards it, so it shows through their wrappers."""
    found = getattr(function, CHAIN_ATTRIBUTE, None)
    return found if isinstance(found, Chain) else None


def arguments_of(proceed: Any) -> tuple[Arguments, Keywords]:
    """Returns all the arguments of the call, for a callback that has to repeat it later."""
    *_, args, kwargs = proceed.args
    return args, kwargs


def _run(stock: Function, every: Callbacks, at: int, args: Arguments, kwargs: Keywords, /, **new: Any) -> Any:
    around, before, after, _ = every
    if new:
        args, kwargs = around[at - 1].change(args, kwargs, new)
    if at < len(around):
        proceed = partial(_run, stock, every, at + 1, args, kwargs)
        return around[at].function(proceed, *around[at].read(args, kwargs))
    for callback in before:
        callback.function(*callback.read(args, kwargs))
    result = stock(*args, **kwargs)
    for callback in after:
        if (replacement := callback.function(result, *callback.read(args, kwargs))) is not None:
            result = replacement
    return result
