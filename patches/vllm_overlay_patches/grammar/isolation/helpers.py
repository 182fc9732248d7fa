"""Manages the helper processes, in which a grammar library can crash or be killed without harm."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from multiprocessing import Pipe
from typing import Any

from vllm_overlay import describe, warn_once
from vllm_overlay_patches.grammar.isolation import program

_SECONDS_TO_START, _SECONDS_BETWEEN_LOOKS = 60.0, 0.02
_MOST_USES = 1000
HALF_THE_CORES = ((os.cpu_count() or 1) + 1) // 2
"""This is how many grammars vLLM compiles at once."""
MOST_AT_WORK = min(8, max(2, HALF_THE_CORES))
"""This many helpers do quick work and are kept for reuse. As many again may do slow work."""


class Died(RuntimeError):
    pass


class Helper:
    """A helper process. It ends once nothing refers to this object."""

    def __init__(self, forker: socket.socket) -> None:
        self._connection, theirs = Pipe()
        watched, self._lifeline = Pipe(duplex=False)
        self._lock = threading.Lock()
        self.uses = 0
        with theirs, watched:
            socket.send_fds(forker, [b"!"], [theirs.fileno(), watched.fileno()], socket.MSG_NOSIGNAL)

    def ask(
        self,
        method: str,
        *arguments: object,
        look: Callable[[], object],
        cpu_seconds: float = 0,
        is_slow: bool = False,
    ) -> Any:
        """`look` is called now and then while the helper works, and raises to stop it."""
        with self._lock:
            self.uses += 1
            try:
                self._connection.send((method, arguments, cpu_seconds, is_slow))
                while not self._connection.poll(_SECONDS_BETWEEN_LOOKS):
                    look()
                result, error = self._connection.recv()
            except BaseException as failure:
                self._connection.close()
                self._lifeline.close()
                if isinstance(failure, EOFError | OSError):
                    raise Died("the process that held the grammar has ended") from None
                raise
        if error:
            raise error
        return result

    def is_alive(self) -> bool:
        with self._lock:
            return not (self._connection.closed or self._connection.poll())


class _Pool:
    def __init__(self) -> None:
        self.idle: deque[Helper] = deque(maxlen=MOST_AT_WORK)
        self.lock = threading.Lock()
        self.forker: socket.socket | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self.is_ready = self.is_hopeless = False


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


def start() -> None:
    """Starts the process from which helpers are forked, without waiting for it."""
    if _pool.process is None and _pool.lock.acquire(blocking=False):
        with contextlib.suppress(OSError):  # it is tried again, and reported, when it is needed
            _spawn()
        _pool.lock.release()


def start_in_a_server(config: Any) -> None:
    """Starts the helpers ahead of the first grammar, which would otherwise wait half a second."""
    is_a_server = sys.argv[1:2] == ["serve"] or sys.argv[0].endswith("api_server.py")
    if is_a_server and config.model_config.runner_type == "generate":
        start()


def are_available() -> bool:
    """Waits for the program to start, if need be."""
    with _pool.lock:
        if not _pool.is_hopeless:
            try:
                _spawn()
                _await_the_program()
            except OSError as error:
                _pool.is_hopeless = True
                warn_once(
                    f"grammar-isolation has no helper process, so grammars run as on stock: {describe(error)}"
                )
        return not _pool.is_hopeless


def _spawn() -> None:
    if _pool.process is not None and _pool.process.poll() is None:
        return
    _pool.forker, theirs = socket.socketpair()
    _pool.forker.settimeout(_SECONDS_TO_START)
    theirs.setblocking(True)
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with theirs:
        command = [sys.executable, program.__file__]
        _pool.process = subprocess.Popen(command, stdin=theirs.fileno(), env=os.environ | variables)
    _pool.is_ready = False


def _await_the_program() -> None:
    if not (_pool.is_ready or (_pool.forker and _pool.forker.recv(1))):
        raise ChildProcessError("it ended as it started")
    _pool.is_ready = True


def new() -> Helper:
    if not (are_available() and _pool.forker):
        raise Died("no helper can be started")
    return Helper(_pool.forker)


def ask_any(method: str, *arguments: object, look: Callable[[], object], cpu_seconds: float) -> Any:
    helper = _idle_or_new()
    try:
        return helper.ask(method, *arguments, look=look, cpu_seconds=cpu_seconds)
    finally:
        if helper.uses < _MOST_USES:  # which bounds what a library may leak
            _pool.idle.append(helper)


def _idle_or_new() -> Helper:
    with contextlib.suppress(IndexError):
        while not (helper := _pool.idle.pop()).is_alive():
            pass
        return helper
    return new()
