"""Counts the bytes that one request's media have used so far."""

import threading
from collections import Counter
from contextvars import ContextVar

from vllm_overlay_patches.common import counters, limits


class Refused(ValueError):
    """vLLM's routes answer a ValueError with HTTP 400."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        counters.count("media-limits", counters.REFUSED)


class Budget:
    def __init__(self) -> None:
        self._spent, self._lock = Counter[str](), threading.Lock()

    def charge(self, limit: str, amount: float) -> None:
        with self._lock:
            self._spent[limit] += max(0, int(amount))
            spent, most = self._spent[limit], limits.in_force()[limit]
        if spent > most:
            raise Refused(f"The request's media {limits.too_large(limit, spent, most)}.")


OF_THE_REQUEST: ContextVar[Budget | None] = ContextVar("media_budget", default=None)


def current() -> Budget:
    """Work that belongs to no known request gets a budget of its own."""
    return OF_THE_REQUEST.get() or Budget()
