"""Ends the engine's process under a running server, and reads the exit status and the log."""

import os
import signal
from collections.abc import Callable
from typing import Any

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, launched, logged, served


def _dies(action: Callable[[], None], cause: str, stack: str = "") -> None:
    seed, log = served.inject(action), logged.from_now_on()
    if not launched.exit_status(lambda front_end: served.generate(front_end, seed)):
        raise Fault("the server exits with status 0")
    last_line = log.getvalue().strip().rpartition("\n")[2]
    if cause not in last_line or "EngineCore" not in last_line:
        raise Fault(f"the log ends with: {last_line}")
    if stack not in log.getvalue():
        raise Fault("the log has no Python stack")


def _is_asked_to_stop() -> None:
    async def answer_and_stop(front_end: Any) -> None:
        await served.generate(front_end)
        os.kill(os.getpid(), signal.SIGTERM)

    if status := launched.exit_status(answer_and_stop):
        raise Fault(f"a requested shutdown exits with status {status}")


CASES = Cases(PAGED_MODEL, _is_asked_to_stop)
CASES.add("the engine is killed", _dies, served.be_killed, "SIGKILL", fails_on="0.18-")
CASES.add("the engine crashes in native code", _dies, served.crash, "SIGSEGV", " in crash", fails_on="0.18-")
CASES.add(
    "the engine loses its device", _dies, served.lose_the_device, "illegal memory access", fails_on="0.18-"
)
