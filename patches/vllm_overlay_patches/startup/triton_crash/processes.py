"""Starts, reuses and ends the processes that generate code. Each serves one thread at a time."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from vllm_overlay import describe
from vllm_overlay_patches.startup.triton_crash import generator

SECONDS_TO_START = 120.0
SECONDS_PER_KERNEL = 1800.0
_KEPT_IDLE = 4
_LAST_WORDS = 600


class CannotStart(Exception):
    pass


class Died(Exception):
    """The message says how, and what the process wrote last."""


class Stalled(Died):
    pass


_alive: set["Process"] = set()
_idle: deque["Process"] = deque()


class Process:
    def __init__(self, library: str) -> None:
        self._handles = contextlib.ExitStack()
        _alive.add(self)
        try:
            self._spawn(library)
        except (OSError, ValueError, TypeError) as error:
            self.close_handles()
            raise CannotStart(describe(error)) from error
        try:
            self._exchange(None, SECONDS_TO_START)
        except Died as death:
            raise CannotStart(f"it {death}") from None

    def _spawn(self, library: str) -> None:
        keep = self._handles.enter_context
        self._output = keep(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        self._connection, theirs = socket.socketpair()
        keep(self._connection)
        theirs.setblocking(True)  # whatever socket.setdefaulttimeout says
        with theirs, _blocked(generator.LEFT_TO_THE_SERVER):
            self._child = subprocess.Popen(
                [sys.executable, "-S", generator.__file__, str(theirs.fileno()), library],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                bufsize=0,
            )
        assert self._child.stdin
        keep(self._child.stdin)

    def generate(self, arguments: tuple[Any, ...]) -> str | bytes | None:
        """Returns None if Triton's function raised an ordinary exception."""
        code: str | bytes | None = self._exchange((dict(os.environb), arguments), SECONDS_PER_KERNEL)
        if said := self._take_output():  # warnings and dumps, which stock writes to stderr
            with contextlib.suppress(OSError, ValueError, AttributeError):
                sys.stderr.write(said)
        _idle.append(self)
        with contextlib.suppress(IndexError):
            while len(_idle) > _KEPT_IDLE:
                _idle.popleft().end()
        return code

    def _exchange(self, request: Any, seconds: float) -> Any:
        try:
            self._connection.settimeout(seconds)
            if request is not None:
                generator.send(self._connection, request)
            return generator.receive(self._connection)
        except TimeoutError:
            raise Stalled(f"did not finish in {seconds:g} s{self.end()}") from None
        except (EOFError, ConnectionError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(10)
            last_words = self.end()
            raise Died(f"{_ending(self._child.returncode)}{last_words}") from None
        except BaseException:
            self.end()  # its answer would go to the next caller
            raise

    def running(self) -> bool:
        return self._child.poll() is None

    def end(self) -> str:
        """Kills the process, and returns the last of its output as the end of a sentence."""
        self._child.kill()
        self._child.wait()
        lines = dict.fromkeys(self._take_output().splitlines())  # LLVM repeats its warnings
        said = " ".join(" ".join(lines).split())[-_LAST_WORDS:]
        self.close_handles()
        return f", saying: {said}" if said else ", saying nothing"

    def close_handles(self) -> None:
        _alive.discard(self)
        self._handles.close()

    def _take_output(self) -> str:
        self._output.seek(0)
        said = self._output.read()
        self._output.seek(0)
        self._output.truncate()
        return said.decode(errors="replace")


@contextlib.contextmanager
def _blocked(signals: Iterable[int]) -> Iterator[None]:
    """A child inherits the mask, so none of these can end it before it has chosen to ignore them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def idle_or_new(library: str) -> Process:
    with contextlib.suppress(IndexError):
        while not (process := _idle.pop()).running():
            process.end()
        return process
    return Process(library)


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def _disown() -> None:
    """A forked child must neither talk to its parent's processes nor keep them alive."""
    _idle.clear()
    for process in list(_alive):
        process.close_handles()


os.register_at_fork(after_in_child=_disown)
