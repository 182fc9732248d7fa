"""Counts the requests that patches refuse or contain, and recoveries. request-counts publishes them."""

from collections import deque
from typing import Any

from vllm_overlay import attached
from vllm_overlay_patches.compat.scheduler import Scheduler

REFUSED, CONTAINED = "refused", "contained"
CAUSES = SCHEDULER, WORKER, STALL, NAN = "scheduler", "worker", "stall", "nan"
"""These outcomes count a recovery of the engine, and not a request that has ended."""
SERIES = {
    REFUSED: (
        *("request-checks", "sampler-limits", "request-containment", "engine-recovery"),
        *("queue-deadlock", "streaming-turns", "image-sizes", "grammar-isolation", "request-limits"),
        *("template-trust", "media-options", "no-media-options", "no-media-features", "media-limits"),
        *("media-features", "kv-transfer-params", "nan-logits", "engine-restart"),
    ),
    CONTAINED: (
        *("request-containment", "kv-abort-race", "engine-recovery", "grammar-constraints"),
        *("engine-restart", "stream-parity"),
    ),
}
"""The patches that count each outcome. Each series starts at zero, so that `rate()` sees its first event."""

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
