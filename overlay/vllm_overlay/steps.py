"""One wrapper for a function, which calls the steps that patches put around, before and after it.

A step names only the parameters that it reads. The function gets the caller's arguments as they came.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CodeType, FrameType
from typing import Any, Protocol, TypeVar

from vllm_overlay import shortcuts
from vllm_overlay.errors import Unrecognised

Function = Callable[..., Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Steps = tuple[tuple["Step", ...], ...]
AROUND, BEFORE, AFTER = range(3)
_MARK = "_overlay_junction"
_Result = TypeVar("_Result", covariant=True)


class Proceed(Protocol[_Result]):
    """Makes the call. `changes` are new values for parameters that the step names."""

    def __call__(self, /, **changes: object) -> _Result: ...


class Step:
    def __init__(self, kind: int, function: Function, order: int, wrapped: Function, path: str) -> None:
        self.kind, self.function, self.order = kind, function, order
        parameters = list(inspect.signature(function).parameters.values())
        self._first, wanted = parameters[: kind != BEFORE], parameters[kind != BEFORE :]
        offered = list(inspect.signature(wrapped).parameters.values()) if wanted else []
        self._places = {each.name: _place(index, each, offered, path) for index, each in enumerate(wanted)}
        positions = [position for position, _, _ in self._places.values()]
        self.leading = len(positions) if positions == list(range(len(positions))) else sys.maxsize
        self.least = max(positions, default=-1) + 1
        """So many positional arguments hold all that it reads."""

    def as_call(self) -> shortcuts.Call:
        places = {name: f"args[{at}]" for name, (at, _, _) in self._places.items()}
        return shortcuts.Call(self.function, {each.name: "first" for each in self._first} | places)

    def read(self, args: Arguments, kwargs: Keywords) -> Sequence[Any]:
        if len(args) >= self.leading:
            return args[: self.leading]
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
    """The position, keyword and default under which a step finds one of its parameters."""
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


class Junction:
    """The steps on one function. They come and go here, even under another tool's wrapper."""

    def __init__(self, owner: object, name: str) -> None:
        self.slot = id(owner), name
        self.wrapper: Function | None = None
        self.known: list[Function] = []
        """What flat wrappers call. It only grows, since a call may be under way in an earlier one."""
        self._bodies: list[tuple[Function, CodeType, Function]] = []
        self.steps: Steps = ((), (), ())

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "steps":
            self._rewrite()

    def wrap(self, original: Function) -> Function:
        junction = self

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return _run(original, junction.steps, 0, args, kwargs)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await wrapper(*args, **kwargs)

        self._bodies.append((wrapper, wrapper.__code__, original))
        self._rewrite()
        self.wrapper = awaiting if inspect.iscoroutinefunction(original) else wrapper
        return self.wrapper

    def mark(self) -> None:
        """functools.wraps copies the mark and wrapt passes it on, so it shows through their wrappers."""
        setattr(self.wrapper, _MARK, self)

    def _rewrite(self) -> None:
        """In place, since another tool's wrapper may hold ours."""
        every, flat, alone = [each for kind in self.steps for each in kind], None, None
        if any(shortcuts.is_marked(each.function) for each in every):
            around, before, after = ([each.as_call() for each in kind] for kind in self.steps)
            least = max(each.least for each in every)
            flat = shortcuts.flat_wrapper(around, before, after, least, self.known)
            alone = None if before or after else around
        for wrapper, usual, original in self._bodies:
            if gate := alone and shortcuts.gate(alone, original):
                wrapper.__defaults__ = original.__defaults__  # which the other bodies have no use for
            wrapper.__code__ = gate or flat or usual


def junction_of(function: object) -> Junction | None:
    found = getattr(function, _MARK, None)
    return found if isinstance(found, Junction) else None


def with_step(step: Step, steps: Steps) -> Steps:
    """A step that several patches ask for runs once."""
    alike = {each.function: each for each in (*steps[step.kind], step)}.values()
    return *steps[: step.kind], tuple(sorted(alike, key=lambda each: each.order)), *steps[step.kind + 1 :]


def beneath(function: Any, *steps: Function) -> Any:
    """What `function` wraps, if it is a wrapper of none but these steps. Otherwise, the function itself."""
    junction = junction_of(function)
    if junction is None or junction.wrapper is not function:
        return function
    others = [each for kind in junction.steps for each in kind if each.function not in steps]
    return function if others else vars(function)["__wrapped__"]


def arguments_of(proceed: Any) -> tuple[Arguments, Keywords]:
    """All the arguments of the call that a step stands around, for one that must repeat it later."""
    *_, args, kwargs = proceed.args
    return args, kwargs


def call_awaiting(step: Function, frame: FrameType) -> Arguments | None:
    """The frame's positional arguments, if it is a wrapper's that has `step` after the function."""
    names = frame.f_locals if frame.f_globals is globals() else {}
    after = names["junction"].steps[AFTER] if "junction" in names else ()
    return names.get("args") if any(each.function is step for each in after) else None


def past(proceed: Any, package: str) -> Any:
    """Makes the call without the remaining steps, if they are all that package's. For a quick way out."""
    stock, steps, at, args, kwargs = proceed.args
    return stock(*args, **kwargs) if _are_all_of(package, steps, at) else proceed()


@lru_cache(64)
def _are_all_of(package: str, steps: Steps, at: int) -> bool:
    remaining = (*steps[AROUND][at:], *steps[BEFORE], *steps[AFTER])
    return all(getattr(each.function, "__module__", "").startswith(f"{package}.") for each in remaining)


def _run(stock: Function, steps: Steps, at: int, args: Arguments, kwargs: Keywords, /, **new: object) -> Any:
    around, before, after = steps
    if new:
        args, kwargs = around[at - 1].change(args, kwargs, new)
    if at < len(around):
        step, proceed = around[at], partial(_run, stock, steps, at + 1, args, kwargs)
        named = args[: step.leading] if len(args) >= step.leading else step.read(args, kwargs)
        return step.function(proceed, *named)
    for step in before:
        step.function(*args[: step.leading] if len(args) >= step.leading else step.read(args, kwargs))
    result = stock(*args, **kwargs)
    for step in after:
        if (instead := step.function(result, *step.read(args, kwargs))) is not None:
            result = instead
    return result
