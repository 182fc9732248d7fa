"""The methods of `vllm.v1.core.sched.scheduler.Scheduler`, in the order in which a step calls them."""

import inspect
import sys
from functools import partial

from vllm_overlay import Function, Target
from vllm_overlay_patches.compat.scheduler import Request, forwards_to_vllms_scheduler
from vllm_overlay_patches.hook_points import HookPoint

IN_FLIGHT = "in-flight steps"
"""The label of the callbacks in `in_flight.py`, which several patches share."""


class SchedulerHookPoint(HookPoint):
    """Also checks a `--scheduler-cls` that does not derive from vLLM's scheduler, but may hold one."""

    def join(self, target: Target, kind: int, callback: Function, watch: bool, label: str) -> None:
        super().join(target, kind, callback, watch, label)
        if watch:
            chooser = "SchedulerConfig.get_scheduler_cls"
            target.at("vllm.config.scheduler").after(chooser, partial(self._check, target), watch=False)

    def is_not_overridden_in(self, scheduler: object) -> bool:
        """This is false under any override, even one that seems to call `super()`."""
        own = vars(sys.modules["vllm.v1.core.sched.scheduler"].Scheduler)
        return all(inspect.getattr_static(scheduler, name, None) is own[name] for name in self._names())

    def _check(self, target: Target, chosen: type) -> None:
        if isinstance(chosen, type) and not issubclass(chosen, target.get("Scheduler")):
            for name in self._names():
                if not forwards_to_vllms_scheduler(chosen, name):
                    target.bypassed(f"{chosen.__module__}.{chosen.__qualname__} has its own {name}")

    def _names(self) -> list[str]:
        return [path.partition(".")[2] for path in self.paths]


def _is_in_the_prompt(_: object, request: Request, num_computed_tokens: int) -> bool:
    return num_computed_tokens < request.num_prompt_tokens


def _is_in_a_prefill(_: object, request: Request) -> bool:
    """After a preemption, the request's output so far is prefilled along with its prompt."""
    computed = request.num_computed_tokens
    return computed < request.num_prompt_tokens or computed + 1 < len(request._all_token_ids)


# A request that streaming-turns drops must not reach recovery's journal.
ADD_REQUEST = SchedulerHookPoint(
    "Scheduler.add_request",
    order=("streaming-turns", "engine-recovery", "request-containment", "grammar-streaming"),
)
# The last two patches look at which steps are in flight, so the new step is recorded before they run.
SCHEDULE = SchedulerHookPoint(
    "Scheduler.schedule",
    order=("grammar-streaming", "adapter-slots", IN_FLIGHT, "empty-chunks", "queue-deadlock"),
)
# The next two shorten a prefill chunk. empty-chunks is outside the patches that may shorten it to nothing.
ENCODER_INPUTS = SchedulerHookPoint(
    "Scheduler._try_schedule_encoder_inputs",
    order=("image-sizes", "empty-chunks", "whole-images", "cancelled-chunks"),
    when=_is_in_the_prompt,
)
MAMBA_SPLIT = SchedulerHookPoint(
    "Scheduler._mamba_block_aligned_split",
    order=("padded-rows", "empty-chunks", "kv-page-size", "kv-prefix-state"),
    when=_is_in_a_prefill,
)
PREEMPT = SchedulerHookPoint("Scheduler._preempt_request")
# This is the first call after the scheduler has chosen a step's requests.
CACHED_REQUEST_DATA = SchedulerHookPoint("Scheduler._make_cached_request_data")
GRAMMAR_BITMASK = SchedulerHookPoint("Scheduler.get_grammar_bitmask")
# grammar-drafts can still fail a request, which request-containment then ends. The counts go out last.
UPDATE_FROM_OUTPUT = SchedulerHookPoint(
    "Scheduler.update_from_output",
    order=("nan-logits", "failed-loads", "grammar-drafts", "request-containment", IN_FLIGHT),
)
STOPPED_REQUEST = SchedulerHookPoint("Scheduler._handle_stopped_request", order=("preempted-output",))
NEXT_INPUT_CHUNK = SchedulerHookPoint("Scheduler._update_request_as_session")
DRAFT_TOKENS = SchedulerHookPoint(
    "Scheduler.update_draft_token_ids", "Scheduler.update_draft_token_ids_in_output"
)
