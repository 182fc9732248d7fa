"""Makes the settings known to `vllm.envs`, and keeps vLLM's compile-cache key truthful.

vLLM warns about, or refuses, VLLM_* variables that are not registered. It also hashes every
registered one into the key, where ours do not belong: only an edit to traced code may change it.
"""

import contextlib
import functools
import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from vllm_overlay import edits
from vllm_overlay.errors import Unrecognised
from vllm_overlay.settings import VARIABLES
from vllm_overlay.target import Target

MODULE = "vllm.envs"
TRACED_FACTOR = "vllm_overlay_traced_patches"

_controls_cache_key = False


def register(envs: ModuleType, traced_patches: Callable[[], list[str]]) -> None:
    global _controls_cache_key
    target = Target(envs)
    registered = target.get("environment_variables")

    def with_our_factors(stock: dict[str, object]) -> dict[str, object]:
        factors = {name: value for name, value in stock.items() if name not in VARIABLES}
        if traced := traced_patches():
            factors[TRACED_FACTOR] = " ".join(sorted(traced))
        return factors

    target.after("compile_factors", with_our_factors)
    edits.commit(target.edits)
    _controls_cache_key = True
    registered.update({name: functools.partial(os.getenv, name) for name in VARIABLES})


def fingerprint(fix_module: str) -> str:
    """Returns a digest of a traced fix's source: its folder, or its file if it is in no package."""
    with contextlib.suppress(ImportError):
        importlib.import_module(MODULE)  # which calls `register`; since 0.36, `import vllm` does not load it
    if not _controls_cache_key:
        raise Unrecognised("it edits traced code, but this vLLM's compile-cache key cannot be changed")
    module = sys.modules[fix_module]
    file = Path(module.__file__ or "")
    sources = sorted({file, *file.parent.rglob("*.py")}) if module.__package__ else [file]
    return hashlib.sha256(b"\0".join(source.read_bytes() for source in sources)).hexdigest()[:16]
