"""Runs a function in a forked child, so that what it imports or breaks goes with it."""

import contextlib
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable


def run_forked(function: Callable[[], None], timeout: float | None = None) -> str | None:
    """Returns None if the function returned, and otherwise how its process ended."""
    _flush()
    returned, mark_returned = os.pipe()  # an exit status of 0 alone could be an os._exit half-way
    pid = os.fork()
    if pid == 0:
        try:
            function()
            os.write(mark_returned, b".")
        except BaseException:
            traceback.print_exc()
        finally:
            _flush()
            os._exit(1)  # the pipe tells success
    try:
        code = _wait(pid, timeout)
        os.set_blocking(returned, False)
        with contextlib.suppress(BlockingIOError):
            os.read(returned, 1)
            return None
    finally:
        os.close(returned)
        os.close(mark_returned)
    return f"it did not finish in {timeout:g} s" if code is None else how_it_ended(code)


def how_it_ended(exit_code: int) -> str:
    if exit_code < 0:
        return f"its process was killed ({signal.strsignal(-exit_code)})"
    return f"its process exited early with status {exit_code}"


def _wait(pid: int, timeout: float | None) -> int | None:
    began = time.monotonic()
    while timeout is None or time.monotonic() - began < timeout:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        time.sleep(0.01)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return None


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
