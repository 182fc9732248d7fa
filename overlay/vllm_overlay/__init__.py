"""Patches an unmodified vLLM in memory. The names in `__all__` are the public API."""

from vllm_overlay.attached import attached, noting
from vllm_overlay.callbacks import Function, Proceed
from vllm_overlay.errors import NotFound, NotNeeded, StrictModeError, Unrecognised, describe
from vllm_overlay.messages import warn_once, warning_instead
from vllm_overlay.patch import Hook, Patch, When
from vllm_overlay.proof.case import Case, Cases, ClearerError, Fault, NotTried
from vllm_overlay.runtime import patch_statuses
from vllm_overlay.state import PatchStatus, State
from vllm_overlay.target import Target
from vllm_overlay.versions import __version__ as __version__

__all__ = [
    "Case",
    "Cases",
    "ClearerError",
    "Fault",
    "Function",
    "Hook",
    "NotFound",
    "NotNeeded",
    "NotTried",
    "Patch",
    "PatchStatus",
    "Proceed",
    "State",
    "StrictModeError",
    "Target",
    "Unrecognised",
    "When",
    "attached",
    "describe",
    "noting",
    "patch_statuses",
    "warn_once",
    "warning_instead",
]
