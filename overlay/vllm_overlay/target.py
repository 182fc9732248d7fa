"""The module that a fix is given, and the edits that it may ask for."""

import copy
import importlib
import inspect
from collections.abc import Callable, Iterable
from functools import partial, reduce
from types import ModuleType
from typing import Any

from vllm_overlay import callbacks, modules, wrapping
from vllm_overlay.callbacks import Function
from vllm_overlay.edits import Edit
from vllm_overlay.errors import NotFound, Unrecognised
from vllm_overlay.overrides import bypasser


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
        self._chains: dict[tuple[int, str], callbacks.Chain] = {}

    def at(self, module: str) -> "Target":
        """Returns a target for another module, whose edits are applied and undone along with this one's."""
        if modules.locate(module) is None:
            raise Unrecognised(f"there is no module {module}")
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
        """Returns the attribute as it is now. Raises `Unrecognised` if there is none."""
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
        """Calls the callback `step` with the arguments that it names, and then the function."""
        self.join(path, callbacks.BEFORE, step, order, watch)

    def after(self, path: str, step: Function, *, order: int = 0, watch: bool = True) -> None:
        """Calls `step(result, ...)`. What that returns replaces the result, unless it is None."""
        self.join(path, callbacks.AFTER, step, order, watch)

    def around(
        self, path: str, step: Function, *, order: int = 0, watch: bool = True, when: Function | None = None
    ) -> None:
        """Calls `step(proceed, ...)` in the function's place, outside all callbacks before and after it.

        With `watch`, the patch is taken off if a subclass bypasses the method. `when` names parameters as a
        callback does, and tells whether there is work. It only saves time: `step` may be called regardless.
        """
        self.join(path, callbacks.AROUND, step, order, watch, when)

    def join(
        self,
        path: str,
        kind: int,
        function: Function,
        order: int,
        watch: bool,
        when: Function | None = None,
        chain: callbacks.Chain | None = None,
    ) -> None:
        """Adds a callback. With a `chain`, the function is not wrapped and only supplies the signature."""
        owner, name, current = self._function(path)
        full_name = f"{self.module.__name__}.{path}"
        callback = callbacks.Callback(kind, function, current, full_name, order)
        if when:
            callback.condition = callbacks.Callback(callbacks.BEFORE, when, current, full_name)
        if chain is None:
            chain = callbacks.chain_of(current)
            if chain is None or chain.slot != (id(owner), name):
                chain = self._chains.setdefault((id(owner), name), callbacks.Chain(owner, name))
            self.edits.append(Edit(owner, name, partial(wrapping.through, chain, owner, name), stays=True))
        self.edits.append(Edit(chain, "callbacks", partial(callbacks.with_callback, callback)))
        if watch and isinstance(owner, type) and name != "__init__":
            self._watch(path, lambda: chain.wrapper)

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
        """Call this last. The patch is taken off if a subclass in use bypasses a wrapped method."""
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
