"""Lets the keeper end all the processes of an engine, and remove the shared memory that they leave."""

import contextlib
import ctypes
import os
import re
import signal
import time
from collections.abc import Collection, Sequence
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

SECONDS_TO_END = 60
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SHARED_MEMORY = Path("/dev/shm")
_KINDS = {"psm_": "shared_memory", "sem.mp-": "semaphore"}
"""How the files of `multiprocessing` begin, and what its resource tracker calls them."""
_PREFIXES = (*_KINDS, "vllm_offload_")


def adopt_orphans() -> None:
    """The workers of a dead engine then become this process's children, so that none is overlooked."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_the_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def reap_orphans(engines: Collection[int | None]) -> None:
    for child in psutil.Process().children():
        if child.pid not in engines:  # `multiprocessing` must read their exit statuses itself
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)


def descendants(sparing: Collection[int | None] = ()) -> list[psutil.Process]:
    """Returns this process's descendants, but for the children with those pids and their own descendants."""
    found = []
    for child in psutil.Process().children():
        if child.pid not in sparing:
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [child, *child.children(recursive=True)]
    return found


def end_all(engine: BaseProcess, sparing: Collection[int | None]) -> bool:
    """Returns False if a process remains, as one can that is stuck inside a driver."""
    deadline = time.monotonic() + SECONDS_TO_END
    while remaining := descendants(sparing):
        if time.monotonic() > deadline:
            return False
        for each in remaining:
            with contextlib.suppress(psutil.Error):
                each.kill()
        time.sleep(0.005)
        engine.join(0)
        reap_orphans({engine.pid, *sparing})
    return True


def shared_memory_in_use(users: Sequence[psutil.Process]) -> set[Path]:
    """Returns the files of the engine's queues, locks and offloaded KV, which outlast a killed process."""
    theirs = {inode for each in users for inode in _mapped_by(each.pid)}
    theirs -= _mapped_by(os.getpid())
    with contextlib.suppress(OSError), os.scandir(_SHARED_MEMORY) as files:
        return {Path(each) for each in files if each.name.startswith(_PREFIXES) and each.inode() in theirs}
    return set()


def remove_shared_memory(files: set[Path]) -> None:
    for file in files:
        with contextlib.suppress(OSError):
            file.unlink()
            for prefix in filter(file.name.startswith, _KINDS):
                # The tracker would report it as leaked, and complains if it is told to forget an unknown one.
                for tell_the_tracker in (resource_tracker.register, resource_tracker.unregister):
                    tell_the_tracker(f"/{file.name.removeprefix('sem.')}", _KINDS[prefix])


def _mapped_by(pid: int) -> set[int]:
    """Returns inodes, since a semaphore is mapped under a temporary name."""
    try:
        mappings = Path(f"/proc/{pid}/maps").read_text(errors="replace")
    except OSError:
        return set()
    return set(map(int, re.findall(rf" (\d+) +{_SHARED_MEMORY}/", mappings)))


def _prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
