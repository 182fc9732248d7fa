"""What the patches have refused, contained or recovered from. `request-counts` publishes it."""

from collections import deque
from typing import Any

from vllm_overlay import attached
from vllm_overlay_patches.compat.scheduler import Scheduler

REFUSED, CONTAINED = "refused", "contained"
CAUSES = SCHEDULER, WORKER, STALL, NAN = "scheduler", "worker", "stall", "nan"
"""The outcomes that count a recovery, and not a request that has ended."""
SERIES = {
    REFUSED: (
        *("request-checks", "sampler-limits", "request-containment", "engine-recovery"),
        *("queue-deadlock", "streaming-turns", "image-sizes", "grammar-isolation", "request-limits"),
        *("template-trust", "media-options", "no-media-options", "no-media-features", "media-limits"),
        *("media-features", "kv-transfer-params", "nan-logits"),
    ),
    CONTAINED: ("request-containment", "kv-abort-race", "engine-recovery", "grammar-constraints"),
}
"""The patches that count each outcome. A series must exist before its first event for a rate to show that."""

counter: Any = None
"""The Prometheus counter, if this process serves /metrics. vLLM keeps one registry for all its engines."""
recoveries: Any = None


class Unsent:
    def __init__(self) -> None:
        self.events: deque[tuple[str, str]] = deque(maxlen=100_000)  # nothing may be taking them


def count(patch: str, outcome: str, scheduler: Scheduler | None = None) -> None:
    """An engine core serves no metrics, so an event there waits with its scheduler."""
    if scheduler is not None:
        attached(scheduler, Unsent).events.append((patch, outcome))
    elif counter is not None:
        counter.labels(patch, outcome).inc()
