"""Logs the overlay's start-up line before a server starts its engine."""

import logging
from collections.abc import Callable, Sequence
from types import ModuleType

from vllm_overlay import edits
from vllm_overlay.messages import first_time
from vllm_overlay.state import PatchStatus, State
from vllm_overlay.target import Target
from vllm_overlay.versions import __version__

MODULE = "vllm.engine.arg_utils"


def call_when_configured(arg_utils: ModuleType, callback: Callable[[], None]) -> None:
    """Only a process that is about to start an engine builds its configuration from arguments."""
    target = Target(arg_utils)
    target.after("EngineArgs.create_engine_config", lambda _: callback(), watch=False)
    edits.commit(target.edits)


def log(statuses: Sequence[PatchStatus]) -> None:
    applied = ", ".join(status.name for status in statuses if status.state is State.APPLIED)
    line = f"vllm-overlay {__version__}, patches in force so far: {applied or 'none'}"
    if first_time("banner"):
        logging.getLogger("vllm.overlay").info("%s", line)  # under vLLM's logger, so it follows its settings
