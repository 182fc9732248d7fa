"""The module that a fix is given, and the edits that it may ask for."""

import copy
import importlib
import inspect
from collections.abc import Callable, Iterable
from functools import partial, reduce
from types import ModuleType
from typing import Any

from vllm_overlay import steps, wrapping
from vllm_overlay.edits import Edit
from vllm_overlay.errors import NotFound, Unrecognised
from vllm_overlay.overrides import bypasser
from vllm_overlay.steps import Function


class Target:
    """Collects a fix's edits. None takes effect until the fix has returned.

    A `path` is an attribute of the module, with dots for nesting: "Scheduler.schedule".
    """

    def __init__(
        self, module: ModuleType, on_bypass: Callable[[str], None] = lambda _: None, patch: str = ""
    ) -> None:
        self.module, self.patch = module, patch
        self.bypassed = on_bypass
        """Takes the patch off in this process, for the reason given."""
        self.edits: list[Edit] = []
        self._junctions: dict[tuple[int, str], steps.Junction] = {}

    def at(self, module: str) -> "Target":
        """Another module, whose edits stand or fall with this one's."""
        other = copy.copy(self)
        other.module = importlib.import_module(module)
        return other

    def has(self, path: str) -> bool:
        try:
            self.get(path)
        except Unrecognised:
            return False
        return True

    def get(self, path: str) -> Any:
        """The attribute as it is now. Raises `Unrecognised` if there is none."""
        try:
            return reduce(getattr, path.split("."), self.module)
        except AttributeError:
            raise Unrecognised(f"{self.module.__name__} has no {path}") from None

    def find(self, path: str) -> Any:
        """Like `get`, for code that only some releases have. Raises `NotFound` if there is none."""
        if not self.has(path):
            raise NotFound(f"{self.module.__name__} has no {path}")
        return self.get(path)

    def before(self, path: str, step: Function, *, order: int = 0, watch: bool = True) -> None:
        """Calls `step`, with the arguments that it names, and then the function."""
        self.join(path, steps.BEFORE, step, order, watch)

    def after(self, path: str, step: Function, *, order: int = 0, watch: bool = True) -> None:
        """Calls `step(result, ...)`. What that returns replaces the result, unless it is None."""
        self.join(path, steps.AFTER, step, order, watch)

    def around(self, path: str, step: Function, *, order: int = 0, watch: bool = True) -> None:
        """Calls `step(proceed, ...)` in the function's place, outside all steps before and after it."""
        self.join(path, steps.AROUND, step, order, watch)

    def join(self, path: str, kind: int, function: Function, order: int, watch: bool) -> None:
        owner, name, current = self._function(path)
        step = steps.Step(kind, function, order, current, f"{self.module.__name__}.{path}")
        junction = steps.junction_of(current)
        if junction is None or junction.slot != (id(owner), name):
            junction = self._junctions.setdefault((id(owner), name), steps.Junction(owner, name))
        self.edits.append(Edit(owner, name, partial(wrapping.through, junction, owner, name), stays=True))
        self.edits.append(Edit(junction, "steps", partial(steps.with_step, step)))
        if watch and isinstance(owner, type) and name != "__init__":
            self._watch(path, lambda: junction.wrapper)

    def wrap(self, path: str, make: Callable[[Function], Function], parameters: Iterable[str] = ()) -> None:
        """Replaces a function or method with `make(original)`.

        `parameters` are the names that the original's signature must start with, `self` included.
        `make` is called again if a patch beneath this one is undone.
        """
        owner, name, current = self._function(path)
        if expected := list(parameters):
            actual = list(inspect.signature(current).parameters)
            if actual[: len(expected)] != expected:
                raise Unrecognised(
                    f"{self.module.__name__}.{path} takes ({', '.join(actual)}), "
                    f"which does not start with ({', '.join(expected)})"
                )
        self.edits.append(Edit(owner, name, partial(wrapping.wrapped, owner, name, make)))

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
        for edit in self.edits[:]:
            if edit.owner is base and not edit.stays and callable(getattr(base, edit.name, None)):
                self._watch(f"{path}.{edit.name}", partial(getattr, edit, "after"))

    def _watch(self, path: str, wrapper: Callable[[], object]) -> None:
        base, _, name = path.rpartition(".")

        def check(instance: object, /) -> None:
            if owner := bypasser(type(instance), name, wrapper()):
                self.bypassed(f"{owner.__module__}.{owner.__qualname__} has its own {name}")

        if self.get(f"{base}.__init__") is not object.__init__:  # which takes arguments only while unwrapped
            self.before(f"{base}.__init__", check)

    def _split(self, path: str) -> tuple[object, str]:
        parent, _, name = path.rpartition(".")
        return self.get(parent) if parent else self.module, name

    def _function(self, path: str) -> tuple[object, str, Function]:
        if not callable(found := self.get(path)):
            raise Unrecognised(f"{self.module.__name__}.{path} is not a function")
        owner, name = self._split(path)
        return owner, name, wrapping.as_function(owner, inspect.getattr_static(owner, name, found))
