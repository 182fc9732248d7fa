"""The scheduler's methods, in the order of a step. Their module is `vllm.v1.core.sched.scheduler`."""

import inspect
import sys
from functools import partial
from typing import Any

from vllm_overlay import Function, Proceed, Target, steps
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat.code import names_used_by
from vllm_overlay_patches.seams import Seam

in_the_prompt = only_if("request.num_computed_tokens < request.num_prompt_tokens")
"""For a step on `IMAGES`, which must be one around it. Otherwise every request's every token pays."""
in_a_prefill = only_if(
    "request.num_computed_tokens < request.num_prompt_tokens"
    " or request.num_computed_tokens + 1 < len(request._all_token_ids)"
)
"""Likewise on `SPLIT`. After a preemption, the output so far is computed as the prompt is."""


class SchedulerSeam(Seam):
    def join(self, target: Target, kind: int, stage: str, step: Function, watch: bool) -> None:
        super().join(target, kind, stage, step, watch)
        if watch:
            chooser = "SchedulerConfig.get_scheduler_cls"
            target.at("vllm.config.scheduler").after(chooser, partial(self._check, target), watch=False)

    def is_sure_for(self, scheduler: object) -> bool:
        """False under any override, even one that seems to pass the call on."""
        own = vars(sys.modules["vllm.v1.core.sched.scheduler"].Scheduler)
        return all(inspect.getattr_static(scheduler, name, None) is own[name] for name in self._names())

    def _check(self, target: Target, chosen: type) -> None:
        """For a scheduler that does not derive from vLLM's, but may hold one and pass calls on to it."""
        if not isinstance(chosen, type) or issubclass(chosen, target.get("Scheduler")):
            return
        for name in self._names():
            method = getattr(chosen, name, None)
            if inspect.isfunction(method) and name not in names_used_by(method):
                target.bypassed(f"{chosen.__module__}.{chosen.__qualname__} has its own {name}")

    def _names(self) -> list[str]:
        return [path.partition(".")[2] for path in self.paths]


class ImagesSeam(SchedulerSeam):
    """vLLM calls it in every step of a request that has images. Its steps run only within the prompt."""

    def join(self, target: Target, kind: int, stage: str, step: Function, watch: bool) -> None:
        super().join(target, steps.AROUND, "in the prompt", _only_in_the_prompt, False)
        super().join(target, kind, stage, step, watch)


@in_the_prompt
def _only_in_the_prompt(
    proceed: Proceed[object], _: object, request: Any, num_computed_tokens: int
) -> object:
    is_past = num_computed_tokens >= request.num_prompt_tokens
    return steps.past(proceed, "vllm_overlay_patches") if is_past else proceed()


ADD = SchedulerSeam("Scheduler.add_request", stages=("drop turn", "journal", "hold back", "keep turn"))
SCHEDULE = SchedulerSeam(
    "Scheduler.schedule", stages=("renew grammars", "adapters", "note plan", "padding", "deadlock")
)
IMAGES = ImagesSeam(
    "Scheduler._try_schedule_encoder_inputs",
    stages=("in the prompt", "sizes", "never nothing", "whole", "note"),
)
SPLIT = SchedulerSeam(
    "Scheduler._mamba_block_aligned_split",
    stages=("padding", "never nothing", "where hits end", "state blocks"),
)
PREEMPT = SchedulerSeam("Scheduler._preempt_request", stages=("take back", "note output"))
MASKS = SchedulerSeam("Scheduler.get_grammar_bitmask", stages=("contain", "mask answer"))
UPDATE = SchedulerSeam(
    "Scheduler.update_from_output",
    stages=(
        *("NaN", "void", "read plan", "keep plan", "end failed", "guard", "find answer", "watch stops"),
        *("feed answer", "contain", "plan read", "count"),  # after it
    ),
)
STOP = SchedulerSeam("Scheduler._handle_stopped_request", stages=("leave queue", "end turn"))
NEW_TURN = SchedulerSeam("Scheduler._update_request_as_session", stages=("join", "note grammar"))
DRAFTS = SchedulerSeam(
    "Scheduler.update_draft_token_ids",
    "Scheduler.update_draft_token_ids_in_output",
    stages=("contain", "watch stops", "validate"),
)
