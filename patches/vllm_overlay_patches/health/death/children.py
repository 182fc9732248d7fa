"""Lets a parent process explain why a child has ended before it was asked to."""

import os
import signal
import threading
import time
from collections.abc import Iterable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple
from weakref import WeakKeyDictionary

from vllm_overlay import warning_instead
from vllm_overlay_patches.common import cgroup, incidents
from vllm_overlay_patches.health import history, log, shared_files
from vllm_overlay_patches.health.death import native

LAST_WORDS = "last-words"
FINAL_ERROR = "final-error"
"""A worker whose loop raises exits with status 0, just as one does that was asked to stop."""
_SECONDS_TO_FINISH_DYING = 5
# A signal to the process group may reach a child before its parent has acted on it.
_QUIET_ENDINGS = (0, -signal.SIGTERM, -signal.SIGINT)


class Death(NamedTuple):
    words: str
    is_violent: bool


latest: Death | None = None
"""The last abnormal death. It decides the exit status, so it belongs to the whole process."""
_oom_kills_at_birth: WeakKeyDictionary[BaseProcess, int] = WeakKeyDictionary()
_deaths: WeakKeyDictionary[BaseProcess, Death | None] = WeakKeyDictionary()
_lock = threading.RLock()
os.register_at_fork(after_in_child=_oom_kills_at_birth.clear)


def adopt(*processes: BaseProcess) -> None:
    with warning_instead("the cause of a process's death may not be known"):
        for process in processes:
            _oom_kills_at_birth[process] = cgroup.oom_kills()
            for purpose in (LAST_WORDS, FINAL_ERROR, native.PURPOSE):
                shared_files.offer(process, purpose)


def adopted() -> list[BaseProcess]:
    return list(_oom_kills_at_birth)


def notice_deaths(processes: Iterable[BaseProcess]) -> list[Death]:
    """Call this just before the processes are ended. One that is alive at the first call has not died."""
    deaths = []
    with warning_instead("a process's death could not be explained"), _lock:
        for process in processes:
            if process not in _deaths:
                _deaths[process] = _death_of(process)
            deaths.append(_deaths[process])
    return list(filter(None, deaths))


def leave_last_words(words: str) -> None:
    """The parent logs them, so that they come after everything that this process still writes."""
    if file := shared_files.accept(LAST_WORDS):
        with file:
            file.write(words.encode(errors="backslashreplace"))
    else:
        log.logger.error("vllm-overlay: %s", words)


def how_it_ended(exit_code: int | None, by_the_oom_killer: bool = False) -> str:
    if exit_code is None:
        return "has ended, and left no exit status"
    if exit_code >= 0:
        return f"exited with status {exit_code}"
    names = {each.value: each.name for each in signal.Signals}
    sender = f", from the kernel's OOM killer{cgroup.limit_in_words()}" if by_the_oom_killer else ""
    return f"was killed by {names.get(-exit_code, f'signal {-exit_code}')}{sender}"


def _death_of(process: BaseProcess) -> Death | None:
    global latest
    if words := shared_files.left_by(process, LAST_WORDS).decode():  # it has made its own report
        log.logger.error("vllm-overlay: %s", words)
        latest = Death(words, is_violent=True)
        return latest
    if process.pid is None or (process.exitcode is None and not wait([process.sentinel], 0)):
        return None
    deadline = time.monotonic() + _SECONDS_TO_FINISH_DYING
    while (code := process.exitcode) is None and time.monotonic() < deadline:
        time.sleep(0.01)
    lacked_memory = code == -signal.SIGKILL and cgroup.oom_kills() > _oom_kills_at_birth.get(process, 1 << 63)
    name = log.label(process.name, process.pid)
    error = shared_files.left_by(process, FINAL_ERROR).decode() if code == 0 else ""
    ending = f"died of {error}" if error else how_it_ended(code, lacked_memory)
    death = Death(f"{name} {ending}", code not in _QUIET_ENDINGS)
    if death.is_violent:
        latest, dump = death, shared_files.left_by(process, native.PURPOSE).decode(errors="replace")
        stacks = {name: dump} if dump else {}
        log.stacks(stacks)
        log.logger.error("vllm-overlay: %s", death.words)
        records = shared_files.left_by(process, history.PURPOSE) or history.of_process(os.getpid())
        incidents.report(incidents.Incident(incidents.DEATH, death.words, stacks=stacks, history=records))
    return death
