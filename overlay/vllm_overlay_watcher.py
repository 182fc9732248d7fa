"""Tells the runtime when a watched module has been imported.

Every Python start-up runs this file. So it is small, stands outside the package, and imports
only built-in modules.
"""

import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

route: "str | None" = None
watched = {"vllm"}
_searching: "set[tuple[int, str]]" = set()


class Finder:
    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        # Other import hooks also ask the whole of sys.meta_path, and so ask us again.
        if name not in watched or (search := (get_ident(), name)) in _searching:
            return None
        _searching.add(search)
        try:
            for finder in sys.meta_path[:]:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = Loader(spec.loader)  # type: ignore[assignment]
                    return spec
        finally:
            _searching.discard(search)
        return None


class Loader:
    def __init__(self, real: "Any") -> None:
        self._real = real

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_real"), name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        try:
            from vllm_overlay.runtime import module_imported
        except Exception as error:  # a damaged install, or one removed since this process started
            watched.clear()
            print(f"vllm-overlay: cannot be loaded, so vLLM runs without it: {error!r}", file=sys.stderr)
        else:
            module_imported(module)


def install(by: str) -> None:
    global route
    route = route or by
    if Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
