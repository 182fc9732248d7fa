"""What the patches have refused or contained in this process. `request-counts` publishes it."""

import threading
from collections import Counter
from typing import Any

REFUSED, CONTAINED = "refused", "contained"

counter: Any = None
"""The Prometheus counter, in a process that serves /metrics."""
unsent: Counter[tuple[str, str]] = Counter()
_lock = threading.Lock()


def count(patch: str, outcome: str) -> None:
    if counter is not None:
        counter.labels(patch, outcome).inc()
    else:
        with _lock:
            unsent[patch, outcome] += 1


def take_unsent() -> dict[tuple[str, str], int]:
    with _lock:
        taken = dict(unsent)
        unsent.clear()
    return taken
