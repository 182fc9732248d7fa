"""The threads in which jobs wait for their turn, and for their helper."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

MOST_THREADS = 48
_Work = tuple[Future[Any], Callable[[], object], float]

submitted_at: ContextVar[float | None] = ContextVar("submitted at", default=None)
"""The `time.monotonic` at which this thread's current work was submitted."""


class GrammarThreads(ThreadPoolExecutor):
    """One thread for each distinct grammar, up to a bound.

    Requests with the same grammar run one after another, since all but the first find it compiled. So a
    batch of a thousand prompts takes one thread, and does not keep other clients' grammars waiting.
    """

    def __init__(self, grammar_of: Callable[..., Hashable]) -> None:
        """`grammar_of` is given the arguments of what is submitted."""
        super().__init__()
        self._grammar_of, self._lock, self._count = grammar_of, threading.Lock(), 0
        self._queues: dict[Hashable, deque[_Work]] = {}
        self._without_a_thread: deque[Hashable] = deque()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future, grammar = Future[Any](), self._grammar_of(*args)
        with self._lock:
            if grammar not in self._queues:
                if self._count < MOST_THREADS:
                    # A daemon, or a slow grammar would keep a server from ending.
                    threading.Thread(target=self._serve, name="grammar", daemon=True).start()
                    self._count += 1
                self._queues[grammar] = deque()
                self._without_a_thread.append(grammar)
            self._queues[grammar].append((future, lambda: function(*args, **kwargs), time.monotonic()))
        return future

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._without_a_thread:
                    self._count -= 1
                    return
                grammar = self._without_a_thread.popleft()
            while work := self._next_of(grammar):
                _run(*work)

    def _next_of(self, grammar: Hashable) -> _Work | None:
        with self._lock:
            if self._queues[grammar]:
                return self._queues[grammar].popleft()
            del self._queues[grammar]
            return None


def _run(future: Future[Any], work: Callable[[], object], since: float) -> None:
    if future.set_running_or_notify_cancel():
        submitted_at.set(since)
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
