"""Runs vLLM's code as it is, except that chosen import statements in it import nothing."""

import builtins
import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from vllm_overlay import Function

Substitute = Callable[[str, str], object | None]


class Deferred(type):
    """Stands for a class or function whose module is not imported. Any real use imports it."""

    origin: tuple[str, str]

    def resolve(cls) -> Any:
        module, name = cls.origin
        return getattr(importlib.import_module(module), name)

    def __instancecheck__(cls, instance: object) -> bool:
        # A class that has not been defined yet has no instances.
        return cls.origin[0] in sys.modules and isinstance(instance, cls.resolve())

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.resolve(), name)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.resolve()(*args, **kwargs)


def deferred(module: str, name: str, **known_attributes: object) -> Deferred:
    return Deferred(name, (), {"origin": (module, name), **known_attributes})


def with_substitutes(function: Function, substitute: Substitute) -> Function:
    """Copies `function` so that `from module import name` gives `substitute(module, name)`, unless None.

    The copy has builtins of its own, so no other function or thread is affected.
    """
    if not isinstance(function, FunctionType) or hasattr(function, "__wrapped__"):
        # Another tool's wrapper holds the function itself.
        return functools.partial(call_substituting, function, inspect.unwrap(function).__code__, substitute)
    # A function takes its builtins from its globals when it is made, and keeps them.
    scope = function.__globals__
    usual = scope["__builtins__"]
    scope["__builtins__"] = vars(builtins) | {"__import__": _importer(substitute)}
    try:
        twin = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    finally:
        scope["__builtins__"] = usual
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def call_substituting(
    function: Function, code: CodeType, substitute: Substitute, /, *args: Any, **kwargs: Any
) -> Any:
    """Replaces `__import__` during this call, and substitutes only for `code` on this thread."""
    callers = {(id(code), threading.get_ident())}
    usual = builtins.__import__
    own_import = _importer(substitute)

    def importer(*request: Any, **options: Any) -> Any:
        caller = sys._getframe(1).f_code  # by identity, since hashing a module's code is slow
        ours = (id(caller), threading.get_ident()) in callers
        return (own_import if ours else usual)(*request, **options)

    builtins.__import__ = importer
    try:
        return function(*args, **kwargs)
    finally:
        callers.clear()  # something may have built on it meanwhile
        if builtins.__import__ is importer:
            builtins.__import__ = usual


def _importer(substitute: Substitute) -> Function:
    def own_import(module: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0) -> Any:
        found = {name: substitute(module, name) for name in names} if names and not level else {}
        if found and all(value is not None for value in found.values()):
            return SimpleNamespace(**found)
        return builtins.__import__(module, scope, local, names, level)

    return own_import
