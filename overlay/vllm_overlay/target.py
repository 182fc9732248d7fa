"""The module that a fix is given, and the edits that it may ask for."""

import functools
import inspect
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

from vllm_overlay.edits import ABSENT, Edit
from vllm_overlay.errors import Unrecognised
from vllm_overlay.overrides import bypasser

Function = Callable[..., Any]


class Target:
    """Collects a fix's edits. None takes effect until the fix has returned.

    A `path` is an attribute of the module, with dots for nesting: "Scheduler.schedule".
    """

    def __init__(self, module: ModuleType, on_bypass: Callable[[str], None] = lambda _: None) -> None:
        self.module = module
        self._on_bypass = on_bypass
        self.edits: list[Edit] = []

    def has(self, path: str) -> bool:
        try:
            self.get(path)
        except Unrecognised:
            return False
        return True

    def get(self, path: str) -> Any:
        """The attribute as it is now. Raises `Unrecognised` if there is none."""
        try:
            return functools.reduce(getattr, path.split("."), self.module)
        except AttributeError:
            raise Unrecognised(f"{self.module.__name__} has no {path}") from None

    def wrap(self, path: str, make: Callable[[Function], Function], parameters: Iterable[str] = ()) -> None:
        """Replaces a function or method with `make(original)`.

        `parameters` are the names that the original's signature must start with, `self` included.
        `make` is called again if a patch beneath this one is undone.
        """
        if not callable(self.get(path)):
            raise Unrecognised(f"{self.module.__name__}.{path} is not a function")
        owner, name = self._split(path)
        expected = list(parameters)
        if expected:
            actual = list(inspect.signature(_function(inspect.getattr_static(owner, name))).parameters)
            if actual[: len(expected)] != expected:
                raise Unrecognised(
                    f"{self.module.__name__}.{path} takes ({', '.join(actual)}), "
                    f"which does not start with ({', '.join(expected)})"
                )
        self.edits.append(Edit(owner, name, functools.partial(_wrapped, owner, name, make)))

    def replace(self, path: str, value: object) -> None:
        """Gives an existing attribute a new value."""
        self.get(path)
        self.edits.append(Edit(*self._split(path), lambda _: value))

    def add(self, path: str, value: object) -> None:
        """Creates an attribute. Raises `Unrecognised` if the name is taken."""
        if self.has(path):
            raise Unrecognised(f"{self.module.__name__} already has {path}")
        self.edits.append(Edit(*self._split(path), lambda _: value))

    def watch_subclasses(self, path: str) -> None:
        """Call last. The patch steps aside if the class is instantiated with a wrapped method bypassed."""
        base = self.get(path)
        wrapped = [
            edit for edit in self.edits if edit.owner is base and callable(getattr(base, edit.name, None))
        ]

        def checking(stock_init: Function) -> Function:
            def __init__(instance: Any, *args: Any, **kwargs: Any) -> None:
                for edit in wrapped:
                    if owner := bypasser(type(instance), edit.name, edit.after):
                        self._on_bypass(f"{owner.__module__}.{owner.__qualname__} has its own {edit.name}")
                        break
                stock_init(instance, *args, **kwargs)

            return __init__

        self.wrap(f"{path}.__init__", checking)

    def _split(self, path: str) -> tuple[object, str]:
        parent, _, name = path.rpartition(".")
        return self.get(parent) if parent else self.module, name


def _function(attribute: Any) -> Any:
    return attribute.__func__ if isinstance(attribute, staticmethod | classmethod) else attribute


def _wrapped(owner: object, name: str, make: Callable[[Function], Function], current: Any) -> object:
    if current is ABSENT:
        current = _inherited(owner, name)
    original = _function(current)
    wrapper = make(original)
    if not callable(wrapper):
        raise TypeError(f"the wrapper made for {name} is {wrapper!r}, not a function")
    if isinstance(wrapper, FunctionType) and wrapper is not original:
        functools.update_wrapper(wrapper, original)
        for cache_method in ("cache_clear", "cache_info"):
            if hasattr(original, cache_method):
                setattr(wrapper, cache_method, getattr(original, cache_method))
    return wrapper if original is current else type(current)(wrapper)


def _inherited(owner: object, name: str) -> object:
    if isinstance(owner, type):
        return next(vars(base)[name] for base in owner.__mro__[1:] if name in vars(base))
    return getattr(owner, name)
