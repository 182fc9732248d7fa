"""The scheduler stops at the first waiting request that gets no blocks, though later ones may hold them.

This patch acts once several steps have computed nothing for the same reason.
"""

from collections import Counter
from typing import Any

from vllm_overlay import Target, attached
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.scheduler import Request, Scheduler, SchedulerOutput
from vllm_overlay_patches.hook_points import in_flight
from vllm_overlay_patches.hook_points.scheduler import SCHEDULE
from vllm_overlay_patches.scheduler.queue_deadlock.demands import Demand, Recorder, allow_recording

PATCH = "queue-deadlock"
REPEATS, MOST_PREEMPTIONS = 3, 6
_WATCH, _MARGIN = "_overlay_deadlock", "_spec_decode_step_blocks"
_WAITS_FOR_INPUT = "WAITING_FOR_STREAMING_REQ"


class _Demands(Counter[Demand]):
    """Counts one request's demands for blocks in steps that computed nothing."""


class _Preemptions(Counter[int]):
    """Counts how often a request was preempted at each length, and left nothing running."""


class _Watch:
    """This exists only while the engine idles, or while a request that preempted itself tries again."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.recorder = Recorder(scheduler)
        self.retrying: dict[Any, int] = {}
        self.paced: set[Any] = set()
        """These run one step at a time, since a step in flight holds blocks that the next would free."""
        self.reserved_prompts = False
        self.usual_max_running = 0
        """The usual `max_num_running_reqs`, while requests that preempt each other run one at a time."""


def break_deadlocks(target: Target) -> None:
    in_flight.track(target)
    allow_recording(target)
    SCHEDULE.after(target, _look)


def _look(scheduler_output: SchedulerOutput, scheduler: Scheduler) -> None:
    if not scheduler_output.total_num_scheduled_tokens:
        _after_an_empty_step(scheduler_output, scheduler)
    elif watch := getattr(scheduler, _WATCH, None):
        watch.recorder.take()
        for request in watch.paced:
            if request.request_id in scheduler_output.num_scheduled_tokens:
                queues.hold_until_this_step_returns(scheduler, request)
        _stop_watching_if_well(scheduler, watch)


def _stop_watching_if_well(scheduler: Scheduler, watch: _Watch) -> None:
    if watch.reserved_prompts:
        scheduler.scheduler_reserve_full_isl, watch.reserved_prompts = True, False
    retrying = watch.retrying.items()
    watch.retrying = {
        each: size for each, size in retrying if each.num_tokens == size and not each.is_finished()
    }
    if watch.usual_max_running and len(watch.retrying) < len(retrying):
        queues.set_max_num_running_reqs(scheduler, watch.usual_max_running)
        watch.usual_max_running = 0
    watch.paced = {each for each in watch.paced if not each.is_finished()}
    if not (watch.retrying or watch.paced):
        watch.recorder.stop()
        delattr(scheduler, _WATCH)


def _after_an_empty_step(scheduler_output: SchedulerOutput, scheduler: Scheduler) -> None:
    if scheduler.running or not scheduler.requests or scheduler.pause_state.name != "UNPAUSED":
        return
    watch = vars(scheduler).get(_WATCH) or vars(scheduler).setdefault(_WATCH, _Watch(scheduler))
    for request in filter(None, map(scheduler.requests.get, scheduler_output.preempted_req_ids or ())):
        watch.retrying[request] = request.num_tokens
        preemptions = attached(request, _Preemptions)
        preemptions[request.num_tokens] += not _can_only_wait(scheduler, request)
        if preemptions[request.num_tokens] >= MOST_PREEMPTIONS:
            _let_one_run_alone(scheduler, watch, request)
    if watch.usual_max_running:  # a request that waits for streaming input still counts as running
        queues.set_max_num_running_reqs(
            scheduler, min(watch.usual_max_running, 1 + scheduler.num_waiting_for_streaming_input)
        )
    if (demand := watch.recorder.take()) and demand.request_id in scheduler.requests:
        request = scheduler.requests[demand.request_id]
        demands = attached(request, _Demands)
        demands[demand] += demand.blocks > _usable_blocks(scheduler) or not _can_only_wait(scheduler, request)
        if demands[demand] >= REPEATS:
            _relieve(scheduler, watch, request, demand)


def _usable_blocks(scheduler: Scheduler) -> int:
    return int(scheduler.kv_cache_manager.block_pool.num_gpu_blocks - 1)  # one is the null block


def _can_only_wait(scheduler: Scheduler, request: Request) -> bool:
    others = {each.status.name for each in queues.waiting(scheduler) if each is not request}
    return others == {_WAITS_FOR_INPUT} or queues.is_any_moving(scheduler)


def _let_one_run_alone(scheduler: Scheduler, watch: _Watch, request: Request) -> None:
    watch.usual_max_running = watch.usual_max_running or queues.set_max_num_running_reqs(scheduler, 1)
    if holder := _last_holder(scheduler, request):
        in_flight.take_back_blocks(scheduler, holder)


def _relieve(scheduler: Scheduler, watch: _Watch, request: Request, demand: Demand) -> None:
    room = _usable_blocks(scheduler)
    if demand.blocks <= room:
        queues.release_stale_reservations(scheduler)
        if not getattr(scheduler, "deferred_frees", None) and (holder := _last_holder(scheduler, request)):
            in_flight.take_back_blocks(scheduler, holder)
        elif demand.is_admission and not scheduler.kv_cache_manager.usage:
            _waive_the_margin(scheduler)
        elif (
            demand.has_a_step_in_flight and watch.usual_max_running
        ):  # its step in flight keeps a block that it was copied from
            watch.paced.add(request)
    elif demand.has_a_step_in_flight and request not in watch.paced:
        watch.paced.add(request)
    elif demand.is_admission and _may_be_overcharged(scheduler) and not watch.reserved_prompts:
        if not queues.is_any_loading(scheduler):  # which may leave it a hit, and so a smaller charge
            scheduler.scheduler_reserve_full_isl, watch.reserved_prompts = False, True
    else:
        why = f"its {request.num_tokens} tokens need {demand.blocks} blocks, and the KV cache has {room}"
        in_flight.refuse(scheduler, request, PATCH, f"it can never be scheduled: {why}")


def _waive_the_margin(scheduler: Scheduler) -> None:
    """A KV load must leave blocks for draft tokens, even past `max_model_len`. One step is exempt."""
    if margin := getattr(scheduler, _MARGIN, None):
        setattr(scheduler, _MARGIN, (lambda: 0) if callable(margin) else 0)
        in_flight.of(scheduler).after_schedule.append(lambda _: setattr(scheduler, _MARGIN, margin))


def _may_be_overcharged(scheduler: Scheduler) -> bool:
    """Admission reserves blocks for a whole prompt, although a sliding window frees them as it moves."""
    managers = scheduler.kv_cache_manager.coordinator.single_type_managers
    return any(map(queues.frees_as_it_goes, managers)) and scheduler.scheduler_reserve_full_isl


def _last_holder(scheduler: Scheduler, blocked: Request) -> Any:
    """Picks a waiting request to give up its blocks, or None while blocks may still be freed anyway."""
    holders = queues.waiting_with_blocks(scheduler)
    if queues.is_any_moving(scheduler) or any(each.status.name == _WAITS_FOR_INPUT for each in holders):
        return None
    if any(
        in_flight.has_output_for(scheduler, each) for each in queues.waiting(scheduler) if each is not blocked
    ):
        return None
    return max(reversed(holders), key=lambda each: (each is not blocked, each.priority), default=None)
