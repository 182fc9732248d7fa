"""Keeps a warmup from importing an architecture that is not loaded.

No collective can be lost. vLLM's own function still runs on every rank, and all that is left out
is a search for layers whose classes do not exist in the process. No exception is caught.
"""

import functools
import sys
from typing import Any

from vllm_overlay import Function, NotFound, Target
from vllm_overlay.versions import among, vllm_version
from vllm_overlay_patches.compat.imports import modules_imported_by
from vllm_overlay_patches.startup.deferral import deferred, with_substitutes
from vllm_overlay_patches.startup.lazy_warmups.architectures import target_or_drafter_is
from vllm_overlay_patches.startup.lazy_warmups.sites import SITES, Site


def gate_foreign_imports(target: Target) -> None:
    sites = SITES[target.module.__name__]
    for site in sites:
        if among(vllm_version(), site.found_in):
            target.find(site.function)
        if target.has(site.function) and {*modules_imported_by(target.get(site.function))} & {*site.modules}:
            target.wrap(site.function, functools.partial(_gated, site))
    if not target.edits:
        raise NotFound(f"no import of another architecture's code is found in {sites[0].function}")


def _gated(site: Site, stock: Function) -> Function:
    without_imports = with_substitutes(stock, functools.partial(_substitute, site))

    def gated(*args: Any, **kwargs: Any) -> Any:
        configs = (getattr(each, "vllm_config", None) for each in (*args, *kwargs.values()))
        named = any(target_or_drafter_is(site.architecture, config) for config in configs)
        return (stock if named else without_imports)(*args, **kwargs)

    return gated


def _substitute(site: Site, module: str, name: str) -> object | None:
    # A model may be built from another's layers, as Qwen3.5 is from Qwen3-VL's. It has then imported them.
    if module not in site.modules or (site.layers_in or module) in sys.modules:
        return None
    return _nothing_to_warm if name == site.warmup else deferred(module, name)


def _nothing_to_warm(*_: Any, **__: Any) -> None:
    return None
