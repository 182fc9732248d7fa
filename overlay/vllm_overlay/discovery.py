"""Finds the declarations behind the `vllm_overlay.patches` entry points."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from importlib.metadata import entry_points
from types import ModuleType

from vllm_overlay.errors import CONTAINED, describe
from vllm_overlay.modules import still_running
from vllm_overlay.patch import Patch, resolve
from vllm_overlay.state import PatchStatus, State

GROUP = "vllm_overlay.patches"
_DECLARATION = "declaration.py"


class Catalogue:
    def __init__(self) -> None:
        self.patches: dict[str, Patch] = {}
        self.unloadable: list[PatchStatus] = []
        self.postponed: dict[str, str] = {}  # references into a package that is still importing vLLM

    def names(self) -> set[str]:
        """Returns every name that a setting or an argument may use."""
        families = (patch.family for patch in self.patches.values())
        return {*self.patches, *families, *(status.name for status in self.unloadable)}

    def load(self, name: str, reference: str) -> None:
        """Adds what `reference` declares. If that is broken, it is recorded under `name`."""
        try:
            declared = resolve(reference)
            if isinstance(declared, ModuleType) and not hasattr(declared, "PATCH"):
                for module in _declaration_modules(declared):
                    self.load(module.split(".")[-2], f"{module}:PATCH")
            else:
                self._add(getattr(declared, "PATCH", declared))
        except CONTAINED as error:
            if _half_imported(reference):
                self.postponed[reference] = name
                return
            reason = f"{reference} could not be loaded: {describe(error)}"
            self.unloadable.append(PatchStatus(name.lower().replace("_", "-"), State.FAILED, reason))

    def load_postponed(self) -> None:
        for reference in list(self.postponed):
            if not _half_imported(reference) and (name := self.postponed.pop(reference, None)):
                self.load(name, reference)

    def _add(self, declared: object) -> None:
        patches = list(declared) if isinstance(declared, Iterable) else [declared]
        added: dict[str, Patch] = {}
        for patch in patches:
            if not isinstance(patch, Patch):
                raise TypeError(f"expected a Patch, found {type(patch).__name__}")
            if added.get(patch.name, self.patches.get(patch.name)) not in (None, patch):
                raise ValueError(f"another patch is already called {patch.name}")
            added[patch.name] = patch
        self.patches |= added


def discover() -> Catalogue:
    catalogue = Catalogue()
    # The same order on every machine, and the overlay's own patches keep their names in a clash.
    for entry in sorted(entry_points(group=GROUP), key=lambda e: (e.name != "builtin", e.name, e.value)):
        catalogue.load(entry.name, entry.value.replace(" ", ""))
    return catalogue


def _half_imported(reference: str) -> bool:
    parts = reference.partition(":")[0].split(".")
    return any(still_running(".".join(parts[:depth])) for depth in range(1, len(parts) + 1))


def _declaration_modules(package: ModuleType) -> list[str]:
    folders = getattr(package, "__path__", ())
    found = [module for folder in folders for module in _declarations_under(folder, package.__name__)]
    if not found:
        raise LookupError("it has neither a PATCH nor a declaration.py")
    return sorted(found)


def _declarations_under(folder: str, package: str) -> Iterator[str]:
    """pathlib's rglob is several times slower, and this is part of `import vllm`."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == _DECLARATION:
                yield f"{package}.declaration"
            elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
                yield from _declarations_under(entry.path, f"{package}.{entry.name}")
