"""Decides where a damaged cache entry is rebuilt, and by which worker."""

import atexit
import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
import time

SECONDS_TO_WAIT = 120.0


class Turn:
    """Lets one worker rebuild an entry while the others wait for the result.

    Triton's writes are atomic, so the lock only saves work, and whoever cannot get it goes on without.
    """

    def __init__(self, folder: str) -> None:
        self._descriptor: int | None = None
        deadline = time.monotonic() + SECONDS_TO_WAIT
        with contextlib.suppress(OSError):
            self._descriptor = os.open(folder, os.O_RDONLY)
            while not _locked(self._descriptor) and time.monotonic() < deadline:
                time.sleep(0.02)

    def end(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may hold a copy
            os.close(descriptor)

    __del__ = end  # a compile that fails never stores its entry


def _locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def can_write_to(folder: str) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b".")
    except OSError:
        return False
    return True


def spare_folder(key: str) -> str:
    folder = os.path.join(_spare_root(os.getpid()), key)
    os.makedirs(folder, exist_ok=True)
    return folder


@functools.cache
def _spare_root(owner: int) -> str:
    """The folder is private to this process, since the code in it gets run."""
    root = tempfile.mkdtemp(prefix="vllm-overlay-triton-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(root, ignore_errors=True)

    return root
