"""The scan of the queue stops at a request that gets no blocks, though only those behind it could free any.

This acts once a step has computed nothing for the same reason several times.
"""

from collections import Counter
from typing import Any

from vllm_overlay import Target, attached
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.scheduler.queue_deadlock.demands import Demand, Listener
from vllm_overlay_patches.seams import plans
from vllm_overlay_patches.seams.scheduler import SCHEDULE

PATCH = "queue-deadlock"
REPEATS, CIRCLES = 3, 6
_WATCH, _MARGIN = "_overlay_deadlock", "_spec_decode_step_blocks"
_BETWEEN_TURNS = "WAITING_FOR_STREAMING_REQ"


class _Demands(Counter[Demand]):
    """A request's, in steps that computed nothing."""


class _Circles(Counter[int]):
    """How often a request of this length was preempted, and left nothing running."""


class _Watch:
    """Only while the engine idles, or a request that has preempted itself tries again."""

    def __init__(self, scheduler: Any) -> None:
        self.listener = Listener(scheduler)
        self.retrying: dict[Any, int] = {}
        self.paced: set[Any] = set()
        """Each takes one step at a time, since a step in flight keeps blocks that the next would free."""
        self.reserved_prompts = False
        self.seats = 0
        """The usual number, while requests that keep preempting each other run one at a time."""


def break_deadlocks(target: Target) -> None:
    plans.track(target)
    SCHEDULE.after(target, "deadlock", _look)


@only_if(f"not plan.total_num_scheduled_tokens or hasattr(scheduler, {_WATCH!r})")
def _look(plan: Any, scheduler: Any) -> None:
    if not plan.total_num_scheduled_tokens:
        _after_an_empty_step(plan, scheduler)
    elif watch := getattr(scheduler, _WATCH, None):
        watch.listener.take()
        for request in watch.paced:
            if request.request_id in plan.num_scheduled_tokens:
                queues.hold_until_this_step_returns(scheduler, request)
        _stop_watching_if_well(scheduler, watch)


def _stop_watching_if_well(scheduler: Any, watch: _Watch) -> None:
    if watch.reserved_prompts:
        scheduler.scheduler_reserve_full_isl, watch.reserved_prompts = True, False
    retrying = watch.retrying.items()
    watch.retrying = {
        each: size for each, size in retrying if each.num_tokens == size and not each.is_finished()
    }
    if watch.seats and len(watch.retrying) < len(retrying):
        queues.set_seats(scheduler, watch.seats)
        watch.seats = 0
    watch.paced = {each for each in watch.paced if not each.is_finished()}
    if not (watch.retrying or watch.paced):
        watch.listener.stop()
        delattr(scheduler, _WATCH)


def _after_an_empty_step(plan: Any, scheduler: Any) -> None:
    if scheduler.running or not scheduler.requests or scheduler.pause_state.name != "UNPAUSED":
        return
    watch = vars(scheduler).get(_WATCH) or vars(scheduler).setdefault(_WATCH, _Watch(scheduler))
    for request in filter(None, map(scheduler.requests.get, plan.preempted_req_ids or ())):
        watch.retrying[request] = request.num_tokens
        circles = attached(request, _Circles)
        circles[request.num_tokens] += not _can_only_wait(scheduler, request)
        if circles[request.num_tokens] >= CIRCLES:
            _let_one_run_alone(scheduler, watch, request)
    if watch.seats:  # a streaming input keeps its seat between turns
        queues.set_seats(scheduler, min(watch.seats, 1 + scheduler.num_waiting_for_streaming_input))
    if (demand := watch.listener.take()) and (request := scheduler.requests.get(demand.name)):
        demands = attached(request, _Demands)
        demands[demand] += demand.blocks > _room(scheduler) or not _can_only_wait(scheduler, request)
        if demands[demand] >= REPEATS:
            _relieve(scheduler, watch, request, demand)


def _room(scheduler: Any) -> int:
    return int(scheduler.kv_cache_manager.block_pool.num_gpu_blocks - 1)  # one is the null block


def _can_only_wait(scheduler: Any, request: Any) -> bool:
    others = {each.status.name for each in queues.waiting(scheduler) if each is not request}
    return others == {_BETWEEN_TURNS} or queues.is_any_moving(scheduler)


def _let_one_run_alone(scheduler: Any, watch: _Watch, request: Any) -> None:
    watch.seats = watch.seats or queues.set_seats(scheduler, 1)
    if holder := _last_holder(scheduler, request):
        plans.take_back_blocks(scheduler, holder)


def _relieve(scheduler: Any, watch: _Watch, request: Any, demand: Demand) -> None:
    room = _room(scheduler)
    if demand.blocks <= room:
        queues.release_stale_promises(scheduler)
        if not getattr(scheduler, "deferred_frees", None) and (holder := _last_holder(scheduler, request)):
            plans.take_back_blocks(scheduler, holder)
        elif demand.is_admission and not scheduler.kv_cache_manager.usage:
            _waive_the_margin(scheduler)
        elif demand.overlaps and watch.seats:  # its step in flight keeps a block that it was copied from
            watch.paced.add(request)
    elif demand.overlaps and request not in watch.paced:
        watch.paced.add(request)
    elif demand.is_admission and _may_be_overcharged(scheduler) and not watch.reserved_prompts:
        if not queues.is_any_loading(scheduler):  # which may leave it a hit, and so a smaller charge
            scheduler.scheduler_reserve_full_isl, watch.reserved_prompts = False, True
    else:
        why = f"its {request.num_tokens} tokens need {demand.blocks} blocks, and the KV cache has {room}"
        plans.refuse(scheduler, request, PATCH, f"it can never be scheduled: {why}")


def _waive_the_margin(scheduler: Any) -> None:
    """For one step. A load must leave blocks for drafts, even past the model's length."""
    if margin := getattr(scheduler, _MARGIN, None):
        setattr(scheduler, _MARGIN, (lambda: 0) if callable(margin) else 0)
        plans.of(scheduler).after_next.append(lambda _: setattr(scheduler, _MARGIN, margin))


def _may_be_overcharged(scheduler: Any) -> bool:
    """Admission counts blocks for a whole prompt, though a window frees them as it moves."""
    managers = scheduler.kv_cache_manager.coordinator.single_type_managers
    return any(map(queues.frees_as_it_goes, managers)) and scheduler.scheduler_reserve_full_isl


def _last_holder(scheduler: Any, needy: Any) -> Any:
    """Of those that wait with blocks, the needy one last. None while any may yet come back by themselves."""
    holders = queues.waiting_with_blocks(scheduler)
    if queues.is_any_moving(scheduler) or any(each.status.name == _BETWEEN_TURNS for each in holders):
        return None
    if any(plans.is_in_flight(scheduler, each) for each in queues.waiting(scheduler) if each is not needy):
        return None
    return max(reversed(holders), key=lambda each: (each is not needy, each.priority), default=None)
