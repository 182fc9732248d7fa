"""Counts the requests that patches refuse or contain, and recoveries. request-counts publishes them."""

from collections import deque
from typing import Any

from vllm_overlay import attached
from vllm_overlay_patches.compat.scheduler import Scheduler

REFUSED, CONTAINED, OBSERVED = "refused", "contained", "observed"
CAUSES = SCHEDULER, WORKER, STALL, NAN = "scheduler", "worker", "stall", "nan"
"""These outcomes count a recovery of the engine, and not a request that has ended."""

counter: Any = None
"""The Prometheus counter, if this process serves /metrics. vLLM keeps one registry for all its engines."""
recoveries: Any = None


class Unsent:
    def __init__(self) -> None:
        # bounded, since request-counts may be off
        self.events: deque[tuple[str, str]] = deque(maxlen=100_000)


def count(patch: str, outcome: str, scheduler: Scheduler | None = None) -> None:
    """EngineCore serves no metrics, so an event there waits on its scheduler until it is sent."""
    if scheduler is not None:
        attached(scheduler, Unsent).events.append((patch, outcome))
    elif counter is not None:
        counter.labels(patch, outcome).inc()
