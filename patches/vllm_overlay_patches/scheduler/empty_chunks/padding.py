"""Padding for drafts may reach the model's length. The next chunk is then less than nothing."""

import inspect
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.seams.scheduler import SCHEDULE


def wait_at_the_models_length(target: Target) -> None:
    variables = inspect.unwrap(target.get("Scheduler.schedule")).__code__.co_varnames
    if "pad_spec_decode" not in variables or "padded_num_tokens" in variables:
        raise NotNeeded("the scheduler pads no request up to the model's length")
    SCHEDULE.after(target, "padding", _wait_for_the_output)


@only_if("plan.scheduled_new_reqs or plan.scheduled_cached_reqs.resumed_req_ids")
def _wait_for_the_output(plan: Any, scheduler: Any) -> None:
    if plan.scheduled_spec_decode_tokens:
        for name in (
            *(each.req_id for each in plan.scheduled_new_reqs),
            *plan.scheduled_cached_reqs.resumed_req_ids,
        ):
            if (request := scheduler.requests[name]).num_computed_tokens >= scheduler.max_model_len:
                queues.hold_until_this_step_returns(scheduler, request)
