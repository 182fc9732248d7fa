"""Tracks each `scheduler_output` from `schedule()` until `update_from_output()` has read its results.

With async scheduling or pipeline parallelism several steps are in flight at once. A patch can discard a
request's output in those steps, end a request in an error, or put work off until the next step.
"""

import copy
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.common import counters, failures
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import ByClient, Request, Scheduler, SchedulerOutput, put_output
from vllm_overlay_patches.hook_points.scheduler import IN_FLIGHT, SCHEDULE, UPDATE_FROM_OUTPUT


class InFlightSteps:
    def __init__(self) -> None:
        self.unread: dict[int, SchedulerOutput] = {}
        """Keyed by `id()`, which cannot be reused while the object is held here."""
        self.discarded: dict[int, set[str]] = {}
        """For each of those steps, the requests whose output will not be read."""
        self.refused: set[str] = set()
        """The requests that have been refused, until their clients are told."""
        self.empty_steps_in_a_row = 0
        self.after_schedule: list[Callable[[SchedulerOutput], object]] = []
        self.after_update: list[Callable[[ByClient], object]] = []


class _RemainingTokens(dict[str, int]):
    """A `num_scheduled_tokens` in which vLLM's loop skips the discarded requests, but can look them up."""

    complete: dict[str, int]

    def __missing__(self, request_id: str) -> int:
        return self.complete[request_id]


def track(target: Target) -> None:
    """A fix on the scheduler's module calls this before it uses anything else here."""
    probes.is_a_tested_scheduler.require(target)
    SCHEDULE.after(target, _record_the_step, label=IN_FLIGHT)
    UPDATE_FROM_OUTPUT.around(target, _skip_discarded_output, label=IN_FLIGHT)
    UPDATE_FROM_OUTPUT.after(target, _finish_the_update, label=IN_FLIGHT)


def of(scheduler: object) -> InFlightSteps:
    return attached(scheduler, InFlightSteps)


def has_output_for(scheduler: object, request: Request) -> bool:
    steps, request_id = of(scheduler), request.request_id
    return any(
        request_id in step.num_scheduled_tokens and request_id not in steps.discarded.get(key, ())
        for key, step in steps.unread.items()
    )


def is_discarded(scheduler: object, scheduler_output: SchedulerOutput, request_id: str) -> bool:
    return request_id in of(scheduler).discarded.get(id(scheduler_output), ())


def discard_output(scheduler: object, request: Request) -> None:
    """The scheduler will not read what the steps in flight return for this request."""
    steps = of(scheduler)
    for key, step in steps.unread.items():
        if request.request_id in step.num_scheduled_tokens:
            steps.discarded.setdefault(key, set()).add(request.request_id)
    request.num_output_placeholders, request.spec_token_ids = 0, []


def when_next_scheduled(
    scheduler: Scheduler, request: Request, action: Callable[[SchedulerOutput], object]
) -> None:
    """Calls `action` with the next `scheduler_output` that has the request, unless the request ends first."""

    def check(scheduler_output: SchedulerOutput) -> None:
        if request.request_id in scheduler_output.num_scheduled_tokens:
            action(scheduler_output)
        elif scheduler.requests.get(request.request_id) is request:
            of(scheduler).after_schedule.append(check)

    of(scheduler).after_schedule.append(check)


def start_over(scheduler: Scheduler, request: Request) -> None:
    """Frees the blocks of a request that is not running. It is computed again, as after a preemption."""

    def mark_as_preempted(step: SchedulerOutput) -> None:
        # The V1 runner forgets where a Mamba state was only if it hears of this in the very same step.
        step.preempted_req_ids = {request.request_id, *(step.preempted_req_ids or ())}

    queues.free_blocks(scheduler, request)
    if request.resumable:  # any other request has not run since it got these blocks
        # A KV connector may still be saving them.
        getattr(scheduler, "reset_preempted_req_ids", set[str]()).add(request.request_id)
        when_next_scheduled(scheduler, request, mark_as_preempted)


def take_back_blocks(scheduler: Scheduler, request: Request) -> None:
    """Frees the blocks of a waiting request whose KV load has finished, or that has streaming input."""
    statuses = type(request.status)
    if request.status == statuses.WAITING_FOR_REMOTE_KVS:
        scheduler._update_waiting_for_remote_kv(request)  # puts what was loaded into the prefix cache
        request.status = statuses.PREEMPTED if request.num_preemptions else statuses.WAITING
    start_over(scheduler, request)
    queues.requeue(scheduler, request)


def refuse(scheduler: Scheduler, request: Request, patch: str, why: str) -> None:
    """Ends a request in an error. Inside `schedule()`, use `refuse_after_the_step` instead."""
    if scheduler.requests.get(request.request_id) is request and not request.is_finished():
        statuses = importlib.import_module("vllm.v1.request").RequestStatus
        scheduler.finish_requests([request.request_id], statuses.FINISHED_ERROR)
        counters.count(patch, counters.REFUSED, scheduler)
        ending: dict[str, Any] = {
            "finish_reason": request.get_finished_reason(),
            "stop_reason": failures.UNSERVABLE + why,
        }
        # A finished request makes the engine take another step, which carries the error to the client.
        tell = partial(put_output, client=request.client_index, request_id=request.request_id, **ending)
        steps = of(scheduler)
        steps.refused.add(request.request_id)
        steps.after_update += tell, lambda _: steps.refused.discard(request.request_id)


def refuse_after_the_step(scheduler: Scheduler, request: Request, patch: str, why: str) -> None:
    of(scheduler).after_update.append(lambda _: refuse(scheduler, request, patch, why))


def _record_the_step(scheduler_output: SchedulerOutput, scheduler: Scheduler) -> None:
    steps = of(scheduler)
    if scheduler_output.total_num_scheduled_tokens:
        steps.unread[id(scheduler_output)], steps.empty_steps_in_a_row = scheduler_output, 0
    else:
        steps.empty_steps_in_a_row += 1
    if steps.after_schedule:
        _run_deferred(steps.after_schedule, scheduler_output)


def _skip_discarded_output(
    proceed: Proceed[ByClient], scheduler: Scheduler, scheduler_output: SchedulerOutput
) -> ByClient:
    steps = of(scheduler)
    steps.unread.pop(id(scheduler_output), None)
    if request_ids := steps.discarded.pop(id(scheduler_output), None):
        return proceed(scheduler_output=_without(request_ids, scheduler_output, scheduler))
    return proceed()


def _finish_the_update(by_client: ByClient, scheduler: Scheduler) -> None:
    if deferred := of(scheduler).after_update:
        _run_deferred(deferred, by_client)


def _run_deferred(actions: list[Any], argument: object) -> None:
    """Actions that are added meanwhile wait for the next step."""
    for _ in range(len(actions)):
        actions.pop(0)(argument)


def _without(request_ids: set[str], step: SchedulerOutput, scheduler: Scheduler) -> SchedulerOutput:
    step, scheduled = copy.copy(step), step.num_scheduled_tokens
    remaining = _RemainingTokens({key: count for key, count in scheduled.items() if key not in request_ids})
    remaining.complete, step.num_scheduled_tokens = scheduled, remaining
    for request in filter(None, map(scheduler.requests.get, request_ids)):
        for counter in ("num_in_flight_tokens", "num_stale_output_tokens"):
            if count := getattr(request, counter, 0):
                setattr(request, counter, max(0, count - scheduled[request.request_id]))
        if request.has_encoder_inputs:  # vLLM does this after every step
            scheduler._free_encoder_inputs(request)
    return step
