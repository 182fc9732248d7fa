"""Writes a function's steps out as one flat wrapper, which passes over those that have nothing to do.

In a scheduler step the overlay's code has always left the processor's cache, so each frame costs about a
microsecond. A condition is therefore text, which goes into the wrapper, and not a function.
"""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_CONDITION, _MENDER = "_overlay_condition", "_overlay_mender"
_THE_LONG_WAY = "return _run(original, junction.steps, 0, args, kwargs)"
_OWN_NAMES = {"_run", "is_wanted", "junction", "original"}


def only_if(condition: str) -> Callable[[_Function], _Function]:
    """Says when a step has work, as an expression of its parameters and the builtins.

    The step may be called at other times too, and is if the expression meets a missing attribute.
    """

    def mark(step: _Function) -> _Function:
        setattr(step, _CONDITION, condition)
        return step

    return mark


def on_error(mend: Callable[..., bool]) -> Callable[..., Any]:
    """A step around a call, which is made again for as long as it raises and `mend(error, ...)` is true."""

    @functools.wraps(mend)
    def step(proceed: Callable[[], object], *named: object) -> object:
        while True:
            try:
                return proceed()
            except BaseException as error:
                if not mend(error, *named):
                    raise

    setattr(step, _MENDER, mend)
    return step


def is_marked(step: object) -> bool:
    return hasattr(step, _CONDITION) or hasattr(step, _MENDER)


class Call(NamedTuple):
    function: Callable[..., Any]
    parameters: dict[str, str]
    """For each, the wrapper's expression: `args[0]`, or `first` for the result or the error."""


def flat_wrapper(
    around: Sequence[Call], before: Sequence[Call], after: Sequence[Call], least: int, known: list[Any]
) -> CodeType:
    """For calls with at least `least` positional arguments. `known` gains the functions that it calls."""

    def calling(function: object, call: Call) -> str:
        if function not in known:
            known.append(function)
        return f"junction.known[{known.index(function)}]({', '.join(call.parameters.values())})"

    def lines() -> Iterator[str]:
        yield f"if len(args) < {least}: {_THE_LONG_WAY}"
        menders = [each for each in around if hasattr(each.function, _MENDER)]
        for call in around:
            if call not in menders:
                yield from _if_wanted(call, _THE_LONG_WAY)
        yield "try:"
        yield from (f" {line}" for line in attempt())
        yield "except BaseException as first:"
        mended = (calling(getattr(each.function, _MENDER), each) for each in reversed(menders))
        yield f" if not ({' or '.join(mended) or False}): raise"
        yield _THE_LONG_WAY

    def attempt() -> Iterator[str]:
        for call in before:
            yield from _if_wanted(call, calling(call.function, call))
        yield "first = original(*args, **kwargs)"
        for call in after:
            keeping = f"first = first if (instead := {calling(call.function, call)}) is None else instead"
            yield from _if_wanted(call, keeping)
        yield "return first"

    return _compiled("*args, **kwargs", *lines())


def gate(around: Sequence[Call], function: object) -> CodeType | None:
    """For a function that has only these steps: a wrapper with its own parameters, and so no tuple or dict.

    That counts where the function is called for each request. None if it cannot be.
    """
    if type(function) is not FunctionType:
        return None
    code = function.__code__
    names = code.co_varnames[: code.co_argcount]
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS) or code.co_kwonlyargcount:
        return None
    places, conditions = {name: f"args[{at}]" for at, name in enumerate(names)}, dict[str, None]()
    for call in around:
        condition = getattr(call.function, _CONDITION, None)
        if condition is None or ":=" in condition:
            return None
        used = call.parameters.keys() & re.findall(r"\w+", condition)
        if any(places.get(name) != call.parameters[name] for name in used):
            return None
        conditions[f"({condition})"] = None
    if not (names and _OWN_NAMES.isdisjoint(names)):
        return None
    listed = ", ".join(names)
    return _compiled(
        listed,
        f"try: is_wanted = {' or '.join(conditions)}",
        "except AttributeError: is_wanted = True",
        f"if is_wanted: return _run(original, junction.steps, 0, ({listed},), {{}})",
        f"return original({listed})",
    )


def _if_wanted(call: Call, statement: str) -> Iterator[str]:
    if (condition := getattr(call.function, _CONDITION, None)) is None:
        yield statement
        return
    yield from (f"{name} = {value}" for name, value in call.parameters.items() if name in condition)
    yield f"try: is_wanted = {condition}"
    yield "except AttributeError: is_wanted = True"
    yield f"if is_wanted: {statement}"


@functools.lru_cache(64)
def _compiled(parameters: str, *lines: str) -> CodeType:
    names: dict[str, Any] = {}
    body = "".join(f"  {line}\n" for line in lines)
    source = f"def make(junction, original):\n def wrapper({parameters}):\n{body} return wrapper"
    exec(compile(source, "<vllm-overlay steps>", "exec"), names)
    code: CodeType = names["make"](None, None).__code__
    return code
