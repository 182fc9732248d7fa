"""Padding with draft tokens can reach `max_model_len`, and the next `num_new_tokens` is then negative."""

from vllm_overlay import Target
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Scheduler, SchedulerOutput
from vllm_overlay_patches.hook_points.scheduler import SCHEDULE


def wait_at_the_models_length(target: Target) -> None:
    probes.pads_up_to_max_model_len.require(target)
    SCHEDULE.after(target, _wait_for_the_output)


def _wait_for_the_output(scheduler_output: SchedulerOutput, scheduler: Scheduler) -> None:
    if scheduler_output.scheduled_spec_decode_tokens:
        for name in (
            *(each.req_id for each in scheduler_output.scheduled_new_reqs),
            *scheduler_output.scheduled_cached_reqs.resumed_req_ids,
        ):
            if (request := scheduler.requests[name]).num_computed_tokens >= scheduler.max_model_len:
                queues.hold_until_this_step_returns(scheduler, request)
