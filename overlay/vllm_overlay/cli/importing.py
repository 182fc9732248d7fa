"""Imports what a server's processes would, so that each patch gets its real state."""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace

from vllm_overlay import runtime
from vllm_overlay.errors import CONTAINED, describe
from vllm_overlay.settings import STRICT
from vllm_overlay.state import PatchStatus, State


def settled_statuses(progress: Callable[[str], None]) -> list[PatchStatus]:
    """Imports every target, since a patch is only judged once it has seen its modules."""
    os.environ[STRICT] = "0"  # report every broken patch, not just the first
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    progress("importing vLLM")
    importlib.import_module("vllm")
    if not runtime.started:
        importlib.import_module("vllm.plugins").load_general_plugins()
    unimportable: dict[str, str] = {}
    for patch, module in runtime.awaited_modules():
        if module not in sys.modules:
            progress(f"importing {module}")
        try:
            importlib.import_module(module)
        except CONTAINED as error:
            unimportable.setdefault(patch, f"{module} cannot be imported here: {describe(error)}")
    return [
        replace(status, reason=unimportable.get(status.name, status.reason))
        if status.state is State.WAITING
        else status
        for status in runtime.patch_statuses()
    ]
