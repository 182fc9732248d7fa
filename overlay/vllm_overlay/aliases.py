"""Updates the names that `from x import y` bound to a function before it was patched."""

import itertools
import operator
import sys
from types import ModuleType

# A fix that imported the original in order to call it must keep the original.
fix_modules: set[str] = set()
_NEVER_IMPORT_VLLM = sys.stdlib_module_names | {"torch", "numpy"}  # most of what `import vllm` loads


def defined_in(module: ModuleType, value: object) -> bool:
    """Returns False for constants, which others may share by chance, and for what the module imported."""
    home = getattr(value, "__module__", None) if callable(value) else None
    return isinstance(home, str) and f"{home}.".startswith(f"{module.__name__}.")


def rebind(old: object, new: object) -> None:
    if not callable(old):
        return
    unaware = _NEVER_IMPORT_VLLM if str(getattr(old, "__module__", "")).startswith("vllm.") else ()
    for name, module in sys.modules.copy().items():
        if (
            name in fix_modules
            or name.partition(".")[0] in unaware
            or not issubclass(type(module), ModuleType)
        ):
            continue
        namespace = object.__getattribute__(module, "__dict__")  # does not wake a lazy module
        # This runs no bytecode, so it is quick, and no other thread can change the namespace meanwhile.
        if any(map(operator.is_, namespace.values(), itertools.repeat(old))):
            namespace.update({alias: new for alias, value in namespace.copy().items() if value is old})
