"""A preempted request's output may come after it has resumed, and is then taken for the new run's.

After a reset vLLM means to drop it, but counts tokens where it should count steps, or does not count.
"""

from collections.abc import Callable
from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target, attached
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.code import names_used_by
from vllm_overlay_patches.seams import plans
from vllm_overlay_patches.seams.scheduler import PREEMPT, STOP
from vllm_overlay_patches.seams.spying import spy_on

_VLLMS_COUNTS = {"discard_latest_async_tokens": False, "async_tokens_to_discard": 0}


class _Owed:
    """A scheduler's preempted requests whose output is still to come."""

    def __init__(self, scheduler: Any) -> None:
        self.requests: set[Any] = set()
        self._scheduler = scheduler
        self._stop_spying: Callable[[], None] = lambda: None

    def add(self, request: Any) -> None:
        if not self.requests:
            self._stop_spying = spy_on(self._scheduler.kv_cache_manager, "allocate_slots", self._allocated)
        self.requests.add(request)

    def _allocated(self, blocks: object, request: Any, *_: object, **__: object) -> object:
        if blocks is not None and request in self.requests and plans.is_in_flight(self._scheduler, request):
            plans.void(self._scheduler, request)
            self.requests.discard(request)
        self.requests = {each for each in self.requests if plans.is_in_flight(self._scheduler, each)}
        if not self.requests:
            self._stop_spying()
        return blocks


def read_output_once(target: Target) -> None:
    if "num_stale_output_tokens" in names_used_by(target.find(*PREEMPT.paths)):
        raise NotNeeded("the scheduler knows which output is from before a preemption")
    plans.track(target)
    PREEMPT.after(target, "note output", _note_what_is_owed)
    STOP.before(target, "leave queue", _leave_the_queue)
    target.around("Scheduler.reset_prefix_cache", _drop_what_is_in_flight)


def _note_what_is_owed(_: None, scheduler: Any, request: Any) -> None:
    if request.is_prefill_chunk or not plans.is_in_flight(scheduler, request):
        return
    if queues.is_for_another_node(scheduler, request):
        plans.void(scheduler, request)  # that output could end it, with no blocks to hand over
    else:
        attached(scheduler, _Owed, scheduler).add(request)
        request._overlay_was_owed = True


def _leave_the_queue(scheduler: Any, request: Any) -> None:
    """vLLM looks for it in only one of its queues."""
    if vars(request).pop("_overlay_was_owed", False):
        queues.take_out(scheduler, request)


def _drop_what_is_in_flight(proceed: Proceed[bool], scheduler: Any, reset_running_requests: bool) -> bool:
    running = list(scheduler.running) if reset_running_requests else []
    try:
        return proceed()
    finally:  # it raises, after the preemptions, if some blocks are still held
        for request in running:
            if not request.is_prefill_chunk:  # which has no output
                plans.void(scheduler, request)
            vars(request).update(
                {name: none for name, none in _VLLMS_COUNTS.items() if hasattr(request, name)}
            )
