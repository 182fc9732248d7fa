"""Questions about modules that must be answered without importing them."""

import importlib
import importlib.util
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Hooks share modules and parents, and every lookup adds to `import vllm`.
_found: dict[tuple[str, tuple[str, ...]], ModuleSpec] = {}


def locate(name: str) -> str | None:
    """The module's file ("" if it has none), or None if there is no such module."""
    loaded = sys.modules.get(name)
    if loaded is not None:
        return getattr(loaded, "__file__", None) or ""
    found, *rest = name.split(".")
    spec = importlib.util.find_spec(found)
    for part in rest:
        if spec is None:
            return None
        # importlib.util.find_spec would import each parent.
        folders = getattr(sys.modules.get(found), "__path__", spec.submodule_search_locations) or ()
        found = f"{found}.{part}"
        spec = _find(found, tuple(folders))
    return None if spec is None else spec.origin or ""


def _find(name: str, folders: tuple[str, ...]) -> ModuleSpec | None:
    if (name, folders) in _found:
        return _found[name, folders]
    specs = (finder.find_spec(name) for finder in map(pkgutil.get_importer, folders) if finder)
    if spec := next(filter(None, specs), None):
        _found[name, folders] = spec
    return spec


def fully_imported(name: str) -> ModuleType | None:
    """The module, if its body has run to the end."""
    if still_running(name):
        importlib.import_module(name)  # waits if another thread is running it
    return None if still_running(name) else sys.modules.get(name)


def still_running(name: str) -> bool:
    return bool(getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False))
