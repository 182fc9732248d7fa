"""Moves a slow grammar from its helper into the engine's own cache, where stock would keep it."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable

from vllm_overlay_patches.grammar.isolation import program

_LONGEST_BACKLOG = 256


class Promoter:
    """Compiles one grammar at a time, at low priority. Sending the compiled form would take longer."""

    def __init__(self) -> None:
        self._backlog: deque[Callable[[], object]] = deque(maxlen=_LONGEST_BACKLOG)
        self._lock, self._is_running = threading.Lock(), False

    def add(self, compile_here: Callable[[], object]) -> None:
        with self._lock:
            self._backlog.append(compile_here)
            if not self._is_running:
                threading.Thread(target=self._work, name="grammar promotion", daemon=True).start()
                self._is_running = True

    def _work(self) -> None:
        with contextlib.suppress(OSError):
            os.nice(program.NICENESS)  # on Linux, of this thread and those that it starts
        while True:
            with self._lock:
                if not self._backlog:
                    self._is_running = False
                    return
                compile_here = self._backlog.popleft()
            with contextlib.suppress(Exception):  # the next request with this grammar meets the error
                compile_here()
