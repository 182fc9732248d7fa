"""Every refusal of a request passes through here, so that it is counted and obeys `VLLM_OVERLAY=observe`."""

import logging
import math
import time

from vllm_overlay import NotNeeded
from vllm_overlay.settings import is_observing
from vllm_overlay_patches.common import counters
from vllm_overlay_patches.compat.scheduler import Scheduler

_SECONDS_BETWEEN_WARNINGS = 10
_LONGEST_WARNING = 300
_logger = logging.getLogger("vllm.overlay")
_warned_at: dict[str, float] = {}


def are_only_observed() -> bool:
    return is_observing()


def skip_if_only_observed() -> None:
    """A fix that does more than check requests calls this first."""
    if are_only_observed():
        raise NotNeeded("refusals are only observed")


def note(patch: str, reason: str, scheduler: Scheduler | None = None) -> bool:
    """Returns True if the caller is to refuse the request, and False if it must go on as stock would."""
    if not are_only_observed():
        counters.count(patch, counters.REFUSED, scheduler)
        return True
    counters.count(patch, counters.OBSERVED, scheduler)
    now = time.monotonic()
    if now - _warned_at.get(patch, -math.inf) >= _SECONDS_BETWEEN_WARNINGS:
        _warned_at[patch] = now
        _logger.warning("vllm-overlay: %s would have refused a request: %a", patch, reason[:_LONGEST_WARNING])
    return False
