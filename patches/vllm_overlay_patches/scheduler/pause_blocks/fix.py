"""A pause preempts the running requests to empty the KV cache, and raises if a waiting one has blocks."""

from typing import Any

from vllm_overlay import Target, attached
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.scheduler import Scheduler
from vllm_overlay_patches.hook_points import InstanceHookPoint, in_flight

_MOST_FUTILE_STEPS = 8
_HAS_REQUESTS = InstanceHookPoint("Scheduler.has_requests")


class _Pause:
    """Keeps the engine stepping during a pause, which is not complete while `has_requests()` is true."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._empties_cache = scheduler, False
        self._futile_steps = 0

    def begin(self, empties_cache: bool) -> None:
        self._empties_cache |= empties_cache
        _HAS_REQUESTS.attach(self._scheduler)
        if self._end_a_deadlock not in (due := in_flight.of(self._scheduler).after_schedule):
            due.append(self._end_a_deadlock)

    def has_work(self, has_requests: bool) -> bool:
        scheduler = self._scheduler
        if (state := scheduler.pause_state.name) == "UNPAUSED":
            self._empties_cache = False
            _HAS_REQUESTS.detach(scheduler)
            return has_requests
        # Later releases subtract each idle streaming-input request from their count, even one with no blocks.
        is_draining = state == "PAUSED_NEW" and bool(scheduler.running)
        return has_requests or is_draining or (self._empties_cache and queues.is_any_moving(scheduler))

    def _end_a_deadlock(self, _: object) -> None:
        """Later releases wait for a request that has blocks, though it may need those of an idle request."""
        scheduler = self._scheduler
        if scheduler.pause_state.name == "UNPAUSED":
            self._futile_steps = 0
            return
        is_busy = scheduler.running or in_flight.of(scheduler).unread or queues.is_any_moving(scheduler)
        is_futile = not is_busy and scheduler.has_unfinished_requests()
        self._futile_steps = self._futile_steps + 1 if is_futile else 0
        if self._futile_steps >= _MOST_FUTILE_STEPS:
            _take_back_blocks(scheduler)
        in_flight.of(scheduler).after_schedule.append(self._end_a_deadlock)


def keep_stepping_in_a_pause(target: Target) -> None:
    in_flight.track(target)
    _HAS_REQUESTS.after(target, lambda has, scheduler: attached(scheduler, _Pause, scheduler).has_work(has))


def free_every_block(target: Target) -> None:
    target.find("EngineCoreProc.pause_scheduler")
    target.before("EngineCoreProc.pause_scheduler", _wait_for_transfers)
    target.before("EngineCore._reset_caches", _before_the_reset)


def _wait_for_transfers(core: Any, clear_cache: bool) -> None:
    if hasattr(core.scheduler, "finished_recving_kv_req_ids"):
        attached(core.scheduler, _Pause, core.scheduler).begin(clear_cache)


def _before_the_reset(core: Any) -> None:
    if queues.waiting_with_blocks(core.scheduler) and not queues.is_any_moving(core.scheduler):
        _take_back_blocks(core.scheduler)


def _take_back_blocks(scheduler: Scheduler) -> None:
    for request in queues.waiting_with_blocks(scheduler):
        in_flight.take_back_blocks(scheduler, request)
