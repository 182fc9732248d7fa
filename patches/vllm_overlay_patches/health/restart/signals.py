"""Turns the keeper's signals into something that it can wait for, along with its engine's pipe."""

import contextlib
import signal
import socket
from collections.abc import Iterator

STOP = {signal.SIGTERM, signal.SIGINT}
REPLACE_THE_ENGINE = signal.SIGUSR1
_HANDLED = {*STOP, REPLACE_THE_ENGINE, signal.SIGCHLD}


class Signals:
    def __init__(self) -> None:
        self.reader, self._writer = socket.socketpair()
        for each in (self.reader, self._writer):
            each.setblocking(False)
        signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        self._earlier = {each: signal.signal(each, lambda *_: None) for each in _HANDLED}

    def take(self) -> set[int]:
        try:
            return set(self.reader.recv(4096))
        except BlockingIOError:
            return set()

    @contextlib.contextmanager
    def held_back(self) -> Iterator[None]:
        """Fork inside this, so that the child gets no signal before it has called `restore`."""
        signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)

    def restore(self) -> None:
        signal.set_wakeup_fd(-1)
        for number, handler in self._earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        self.reader.close()
        self._writer.close()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)
