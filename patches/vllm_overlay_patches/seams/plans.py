"""A scheduler's plans, from when they are made until their output is read, and what must wait for either."""

import copy
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from vllm_overlay import Proceed, Target, attached
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.scheduler import ByClient, put_output
from vllm_overlay_patches.seams import failures, tally
from vllm_overlay_patches.seams.scheduler import SCHEDULE, UPDATE


class Plans:
    _overlay_as = "_overlay_plans"

    def __init__(self) -> None:
        self.unread: dict[int, Any] = {}
        """By id, which stays a plan's own while it is held here."""
        self.voided: dict[int, set[str]] = {}
        self.untold: set[str] = set()
        """The requests that have been refused, until that is sent."""
        self.idle = 0
        """How many in a row have been empty."""
        self.after_next: list[Callable[[Any], object]] = []
        self.after_reading: list[Callable[[ByClient], object]] = []


class _Without(dict[str, int]):
    """A plan's token counts. vLLM does not walk the voided ones, but may look them up."""

    whole: dict[str, int]

    def __missing__(self, name: str) -> int:
        return self.whole[name]


def track(target: Target) -> None:
    """A fix on the scheduler's module calls this before it uses anything else here."""
    queues.require_known(target)
    SCHEDULE.after(target, "note plan", _note)
    UPDATE.around(target, "void", _leave_out_the_voided)
    UPDATE.before(target, "read plan", _start_reading)
    UPDATE.after(target, "plan read", _end_reading)


def of(scheduler: object) -> Plans:
    return attached(scheduler, Plans)


def is_in_flight(scheduler: object, request: Any) -> bool:
    plans, name = of(scheduler), request.request_id
    unread = plans.unread.items()
    return any(
        name in plan.num_scheduled_tokens and name not in plans.voided.get(key, ()) for key, plan in unread
    )


def is_voided(scheduler: object, plan: object, request_id: str) -> bool:
    return request_id in of(scheduler).voided.get(id(plan), ())


def void(scheduler: object, request: Any) -> None:
    """What is in flight for the request will not be read."""
    plans = of(scheduler)
    for key, plan in plans.unread.items():
        if request.request_id in plan.num_scheduled_tokens:
            plans.voided.setdefault(key, set()).add(request.request_id)
    request.num_output_placeholders, request.spec_token_ids = 0, []


def start_over(scheduler: Any, request: Any) -> None:
    """Frees the blocks of a request that is not running. It is computed again, as after a preemption."""

    def tell_the_runner(plan: Any) -> None:
        # In the very step, since the V1 runner forgets where a recurrent state was only then.
        if name in plan.num_scheduled_tokens:
            plan.preempted_req_ids = {name, *(plan.preempted_req_ids or ())}
        elif scheduler.requests.get(name) is request:
            of(scheduler).after_next.append(tell_the_runner)

    name = request.request_id
    queues.free_blocks(scheduler, request)
    if request.resumable:  # any other has not run since it got these blocks
        getattr(scheduler, "reset_preempted_req_ids", set()).add(name)  # a connector may still be saving them
        of(scheduler).after_next.append(tell_the_runner)


def take_back_blocks(scheduler: Any, request: Any) -> None:
    """From a request that waits with blocks: its load has landed, or it is a streaming input."""
    statuses = type(request.status)
    if request.status == statuses.WAITING_FOR_REMOTE_KVS:
        scheduler._update_waiting_for_remote_kv(request)  # puts what was loaded into the prefix cache
        request.status = statuses.PREEMPTED if request.num_preemptions else statuses.WAITING
    start_over(scheduler, request)
    queues.requeue(scheduler, request)


def refuse(scheduler: Any, request: Any, patch: str, why: str) -> None:
    """Ends a request in an error. Within a step, use `refuse_after_the_step`."""
    if scheduler.requests.get(request.request_id) is request and not request.is_finished():
        statuses = importlib.import_module("vllm.v1.request").RequestStatus
        scheduler.finish_requests([request.request_id], statuses.FINISHED_ERROR)
        tally.count(patch, tally.REFUSED, scheduler)
        ending = {"finish_reason": request.get_finished_reason(), "stop_reason": failures.UNSERVABLE + why}
        # An ended request makes the engine take another step, in which it has no other output.
        tell = partial(put_output, client=request.client_index, request_id=request.request_id, **ending)
        untold = of(scheduler).untold
        untold.add(request.request_id)
        of(scheduler).after_reading += tell, lambda _: untold.discard(request.request_id)


def refuse_after_the_step(scheduler: Any, request: Any, patch: str, why: str) -> None:
    of(scheduler).after_reading.append(lambda _: refuse(scheduler, request, patch, why))


def _note(plan: Any, scheduler: object) -> None:
    plans = getattr(scheduler, "_overlay_plans", None) or of(scheduler)  # which saves two frames a step
    if plan.total_num_scheduled_tokens:
        plans.unread[id(plan)], plans.idle = plan, 0
    else:
        plans.idle += 1
    if plans.after_next:
        _call(plans.after_next, plan)


@only_if("scheduler._overlay_plans.voided")
def _leave_out_the_voided(proceed: Proceed[ByClient], scheduler: Any, scheduler_output: Any) -> ByClient:
    plans = of(scheduler)
    if not (names := plans.voided.pop(id(scheduler_output), None)):
        return proceed()
    del plans.unread[id(scheduler_output)]
    return proceed(scheduler_output=_without(names, scheduler_output, scheduler))


def _start_reading(scheduler: Any, scheduler_output: Any) -> None:
    plans = getattr(scheduler, "_overlay_plans", None) or of(scheduler)
    plans.unread.pop(id(scheduler_output), None)


@only_if("scheduler._overlay_plans.after_reading")
def _end_reading(by_client: ByClient, scheduler: Any) -> None:
    _call(of(scheduler).after_reading, by_client)


def _call(due: list[Any], argument: object) -> None:
    """Those that are added meanwhile wait for the next time."""
    for _ in range(len(due)):
        due.pop(0)(argument)


def _without(names: set[str], plan: Any, scheduler: Any) -> Any:
    plan, whole = copy.copy(plan), plan.num_scheduled_tokens
    plan.num_scheduled_tokens = _Without({name: count for name, count in whole.items() if name not in names})
    plan.num_scheduled_tokens.whole = whole
    for request in filter(None, map(scheduler.requests.get, names)):
        for counter in ("num_in_flight_tokens", "num_stale_output_tokens"):
            if count := getattr(request, counter, 0):
                setattr(request, counter, max(0, count - whole[request.request_id]))
        if request.has_encoder_inputs:  # as after any step
            scheduler._free_encoder_inputs(request)
    return plan
