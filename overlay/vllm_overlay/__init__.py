"""Patches an unmodified vLLM in memory. The names in `__all__` are the public API."""

# Every Python start-up imports this file, so it imports nothing, not even `typing`.
__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_overlay.api import *  # noqa: F403

__all__ = [  # noqa: F405
    "Case",
    "Fault",
    "Hook",
    "NotNeeded",
    "Patch",
    "PatchStatus",
    "State",
    "StrictModeError",
    "Target",
    "Unrecognised",
    "patch_statuses",
    "warn_once",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'vllm_overlay' has no attribute {name!r}")
    from vllm_overlay import api

    return getattr(api, name)
