"""Under async scheduling, a preempted request's old output can arrive after the request has resumed."""

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Request, Scheduler
from vllm_overlay_patches.hook_points import in_flight
from vllm_overlay_patches.hook_points.scheduler import CACHED_REQUEST_DATA, PREEMPT, STOPPED_REQUEST

_HAD_PENDING_OUTPUT = "_overlay_had_pending_output"
_VLLMS_COUNTS = {"discard_latest_async_tokens": False, "async_tokens_to_discard": 0}


class _WithPendingOutput(set[Request]):
    """The preempted requests for which a step in flight may still return a token."""


def read_output_once(target: Target) -> None:
    probes.reads_output_from_before_a_preemption.require(target)
    in_flight.track(target)
    PREEMPT.after(target, _note_pending_output)
    CACHED_REQUEST_DATA.before(target, _discard_the_output_of_resumed_requests)
    STOPPED_REQUEST.before(target, _leave_the_queue)
    target.around("Scheduler.reset_prefix_cache", _drop_what_is_in_flight)


def _note_pending_output(_: None, scheduler: Scheduler, request: Request) -> None:
    if request.is_prefill_chunk or not in_flight.has_output_for(scheduler, request):
        return
    if queues.is_for_another_node(scheduler, request):
        in_flight.discard_output(scheduler, request)  # it could finish the request, with no blocks to send
    else:
        attached(scheduler, _WithPendingOutput).add(request)
        vars(request)[_HAD_PENDING_OUTPUT] = True


def _discard_the_output_of_resumed_requests(scheduler: Scheduler) -> None:
    pending = attached(scheduler, _WithPendingOutput)
    for request in list(pending):
        if not in_flight.has_output_for(scheduler, request):
            pending.discard(request)
        elif request.status.name in ("RUNNING", "WAITING_FOR_REMOTE_KVS"):
            in_flight.discard_output(scheduler, request)
            pending.discard(request)


def _leave_the_queue(scheduler: Scheduler, request: Request) -> None:
    """vLLM looks for the request in only one of its waiting queues."""
    if vars(request).pop(_HAD_PENDING_OUTPUT, False):
        queues.take_out(scheduler, request)


def _drop_what_is_in_flight(
    proceed: Proceed[bool], scheduler: Scheduler, reset_running_requests: bool
) -> bool:
    running = list(scheduler.running) if reset_running_requests else []
    try:
        return proceed()
    finally:  # vLLM raises after the preemptions if some blocks are still held
        for request in running:
            if not request.is_prefill_chunk:  # a prefill chunk has no output
                in_flight.discard_output(scheduler, request)
            vars(request).update(
                {name: none for name, none in _VLLMS_COUNTS.items() if hasattr(request, name)}
            )
