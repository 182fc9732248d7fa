"""In-memory files that other processes can read through /proc, even if the writer is stuck or killed.

Each is named for its purpose and its writer. One that a parent creates for its child outlives that child.
"""

import contextlib
import ctypes
import io
import multiprocessing
import os
from multiprocessing.process import BaseProcess
from pathlib import Path
from weakref import WeakKeyDictionary

_CLOSE_ON_EXEC = 1
_offered: WeakKeyDictionary[BaseProcess, dict[str, io.FileIO]] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_offered.clear)  # those are for its siblings


def create(purpose: str, writer: int) -> io.FileIO:
    # Some builds of Python have no os.memfd_create.
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = libc.memfd_create(_name(purpose, writer).encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return io.FileIO(descriptor, "r+")


def offer(child: BaseProcess, purpose: str) -> None:
    _offered.setdefault(child, {})[purpose] = create(purpose, child.pid or 0)


def offered(purpose: str) -> dict[BaseProcess, io.FileIO]:
    return {child: files[purpose] for child, files in list(_offered.items()) if purpose in files}


def left_by(child: BaseProcess, purpose: str) -> bytes:
    file = _offered.get(child, {}).get(purpose)
    return contents(file) if file else b""


def accept(purpose: str) -> io.FileIO | None:
    """Opens the file that this process's parent holds for it, if there is one."""
    parent = multiprocessing.parent_process()
    return _open(parent.pid, purpose, os.getpid()) if parent and parent.pid else None


def held_by(pid: int, purpose: str) -> io.FileIO | None:
    return _open(pid, purpose, pid)


def contents(file: io.FileIO, start: int = 0) -> bytes:
    return os.pread(file.fileno(), max(0, os.fstat(file.fileno()).st_size - start), start)


def _open(holder: int, purpose: str, writer: int) -> io.FileIO | None:
    wanted = f"/memfd:{_name(purpose, writer)} "
    with contextlib.suppress(OSError):  # it has gone, or is not ours to look into
        for link in Path(f"/proc/{holder}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if f"{os.readlink(link)} ".startswith(wanted):
                    return io.FileIO(os.open(link, os.O_RDWR | os.O_APPEND), "r+")
    return None


def _name(purpose: str, writer: int) -> str:
    return f"vllm-overlay-{purpose}-{writer}"
