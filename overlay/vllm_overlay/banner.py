"""The one line that a server logs about the overlay."""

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
    def names(state: State) -> str:
        return ", ".join(status.name for status in statuses if status.state is state)

    line = f"vllm-overlay {__version__}, patches in force: {names(State.APPLIED) or 'none'}"
    if waiting := names(State.WAITING):
        line += f"; waiting for their targets: {waiting}"
    if first_time("banner"):
        logging.getLogger("vllm.overlay").info("%s", line)  # under vLLM's logger, so it follows its settings
