"""Counts the bytes that one request's media have used so far."""

import threading
from collections import Counter
from contextvars import ContextVar

from vllm_overlay_patches.common import limits, refusals


class Refused(ValueError):
    """vLLM's routes answer a ValueError with HTTP 400."""


def refuse(message: str) -> None:
    """This returns only if refusals are merely observed."""
    if refusals.note("media-limits", message):
        raise Refused(message) from None


class Budget:
    def __init__(self) -> None:
        self._spent, self._lock = Counter[str](), threading.Lock()
        self._was_observed = False

    def charge(self, limit: str, amount: float) -> None:
        with self._lock:
            self._spent[limit] += max(0, int(amount))
            spent, most = self._spent[limit], limits.in_force()[limit]
        if spent > most and not self._was_observed:
            refuse(f"The request's media {limits.too_large(limit, spent, most)}.")
            self._was_observed = True


OF_THE_REQUEST: ContextVar[Budget | None] = ContextVar("media_budget", default=None)


def current() -> Budget:
    """Work that belongs to no known request gets a budget of its own."""
    return OF_THE_REQUEST.get() or Budget()
