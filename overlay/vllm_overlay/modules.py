"""Finds out about modules without importing them."""

import functools
import importlib
import importlib.util
import os
import pkgutil
import sys
from types import ModuleType


def locate(name: str) -> str | None:
    """Returns the module's file ("" if it has none), or None if there is no such module."""
    loaded = sys.modules.get(name)
    if loaded is not None:
        return getattr(loaded, "__file__", None) or ""
    return _search(name, tuple(sys.path))


@functools.cache  # hooks share modules, and every search adds to `import vllm`
def _search(name: str, _path: tuple[str, ...]) -> str | None:
    found, *rest = name.split(".")
    for folder in getattr(sys.modules.get(found), "__path__", ()):  # the usual case, at a tenth of the cost
        for ending in (".py", "/__init__.py"):
            if os.path.isfile(file := f"{folder}/{'/'.join(rest)}{ending}"):
                return file
    spec = importlib.util.find_spec(found)
    for part in rest:
        if spec is None:
            return None
        # importlib.util.find_spec would import each parent.
        folders = getattr(sys.modules.get(found), "__path__", spec.submodule_search_locations) or ()
        found = f"{found}.{part}"
        specs = (finder.find_spec(found) for finder in map(pkgutil.get_importer, folders) if finder)
        spec = next(filter(None, specs), None)
    return None if spec is None else spec.origin or ""


def fully_imported(name: str) -> ModuleType | None:
    """Returns the module if its body has run to the end."""
    if still_running(name):
        importlib.import_module(name)  # waits if another thread is running it
    return None if still_running(name) else sys.modules.get(name)


def still_running(name: str) -> bool:
    return bool(getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False))
