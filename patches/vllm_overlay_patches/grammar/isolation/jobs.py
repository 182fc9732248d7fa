"""The work on one request's grammar, with its deadline and its place in the queue."""

import contextlib
import contextvars
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

from vllm_overlay.settings import GRAMMAR_SECONDS, read_seconds
from vllm_overlay_patches.grammar.isolation import helpers, threads
from vllm_overlay_patches.hook_points import admission

QUICK_SECONDS, DEFAULT_SECONDS = 0.25, 300.0
_SECONDS_BETWEEN_LOOKS = 0.1
_Result = TypeVar("_Result")

current: contextvars.ContextVar["Job | None"] = contextvars.ContextVar("grammar job", default=None)


class Job:
    def __init__(self, is_unwanted: Callable[[], object]) -> None:
        self._is_unwanted, self._seconds = is_unwanted, read_seconds(GRAMMAR_SECONDS, DEFAULT_SECONDS)
        self._began, self._is_over = time.monotonic(), False
        self.failure: Exception | None = None
        """This is kept because vLLM may report the failure in words that do not give the reason."""

    def run(self, work: Callable[[], _Result]) -> _Result:
        """The libraries' calls within `work` go to helpers, if there are any."""
        waited = time.monotonic() - (threads.submitted_at.get() or time.monotonic())
        token = current.set(self if helpers.are_available() else None)
        self._began = time.monotonic() - waited  # the helpers' start is not this grammar's fault
        try:
            return work()
        finally:
            current.reset(token)
            self._is_over = True  # vLLM may have given up on a call that it left to another thread

    def look(self) -> None:
        if self._is_over or self._is_unwanted():
            self.fail("is no longer wanted")
        if time.monotonic() - self._began > self._seconds:
            limit = f"the limit is {self._seconds:g} s ({GRAMMAR_SECONDS})"
            self.fail(f"takes too long to compile: {limit}; simplify it")

    def fail(self, complaint: str) -> NoReturn:
        self.failure = admission.uncounted_error("structured_outputs", complaint)
        raise self.failure from None

    def quickly(self, size: int, method: str, *arguments: object) -> Any:
        """Raises `Died` if the helper crashes or takes too long."""
        with _quick.place(self, size):
            return helpers.ask_any(method, *arguments, look=self.look, cpu_seconds=QUICK_SECONDS)

    def slowly(self, size: int, method: str, *arguments: object) -> tuple[Any, helpers.Helper]:
        with _slow.place(self, size):
            try:
                helper = helpers.new()
                return helper.ask(method, *arguments, look=self.look, is_slow=True), helper
            except helpers.Died:
                self.fail("crashes the grammar library, or needs more memory than it may have; simplify it")


class Lane:
    """Runs a few jobs at once, shortest grammar first. A job stops counting after `lapse` seconds."""

    def __init__(self, places: int, lapse: float = math.inf) -> None:
        self._places, self._lapse = places, lapse
        self._waiting: list[tuple[int, float, threading.Event]] = []
        self._running: list[float] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def place(self, job: Job, size: int) -> Iterator[None]:
        began = self._wait(job, size)
        try:
            yield
        finally:
            with self._lock:
                self._running.remove(began)
                self._wake_the_first()

    def _wait(self, job: Job, size: int) -> float:
        ticket = size, time.monotonic(), threading.Event()
        with self._lock:
            self._waiting.append(ticket)
            self._waiting.sort(key=lambda each: each[:2])
        try:
            while True:
                job.look()
                with self._lock:
                    now = time.monotonic()
                    counted = sum(now - each < self._lapse for each in self._running)
                    if self._waiting[0] is ticket and counted < self._places:
                        self._running.append(now)
                        return now
                    ticket[2].clear()
                ticket[2].wait(_SECONDS_BETWEEN_LOOKS)
        finally:
            with self._lock:
                self._waiting.remove(ticket)
                self._wake_the_first()

    def _wake_the_first(self) -> None:
        if self._waiting:
            self._waiting[0][2].set()


_quick, _slow = Lane(helpers.MOST_AT_WORK), Lane(helpers.MOST_AT_WORK)
in_this_process = Lane(helpers.HALF_THE_CORES, lapse=QUICK_SECONDS)
