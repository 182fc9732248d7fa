"""Lets the keeper end all the processes of an engine, and remove the shared memory that they leave."""

import contextlib
import ctypes
import os
import re
import signal
import time
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

SECONDS_TO_END = 60
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_PYTHONS_SHARED_MEMORY = re.compile(r"/dev/shm(/psm_\w+)$", re.MULTILINE)


def adopt_orphans() -> None:
    """The workers of a dead engine then become this process's children, so that none is overlooked."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_the_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def reap_orphans(engine: BaseProcess) -> None:
    for child in psutil.Process().children():
        if child.pid != engine.pid:  # `multiprocessing` must read that exit status itself
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)


def end_all(engine: BaseProcess) -> bool:
    """Returns False if a process remains, as one can that is stuck inside a driver."""
    deadline = time.monotonic() + SECONDS_TO_END
    while descendants := psutil.Process().children(recursive=True):
        if time.monotonic() > deadline:
            return False
        for each in descendants:
            with contextlib.suppress(psutil.Error):
                each.kill()
        time.sleep(0.005)
        engine.join(0)
        reap_orphans(engine)
    return True


def shared_memory_in_use() -> set[str]:
    """Returns the names of the segments that hold the message queues between an engine and its workers."""
    names: set[str] = set()
    for each in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError):
            names.update(_PYTHONS_SHARED_MEMORY.findall(Path(f"/proc/{each.pid}/maps").read_text()))
    return names - set(_PYTHONS_SHARED_MEMORY.findall(Path("/proc/self/maps").read_text()))


def remove_shared_memory(names: set[str]) -> None:
    for name in names:
        with contextlib.suppress(OSError):
            os.unlink(f"/dev/shm{name}")
            # Python's tracker would report it as leaked, and complains if it is told of an unknown one.
            resource_tracker.register(name, "shared_memory")
            resource_tracker.unregister(name, "shared_memory")


def _prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), 0, 0, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
