"""The scheduler pads a one-token prompt with draft tokens, which then stay in its Mamba state."""

from vllm_overlay import Target
from vllm_overlay_patches.compat import batches
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Scheduler, SchedulerOutput


def do_not_pad_first_tokens(target: Target) -> None:
    probes.pads_new_requests_with_drafts.require(target)
    target.before("Scheduler._update_after_schedule", _remove_the_padding)


def _remove_the_padding(scheduler: Scheduler, scheduler_output: SchedulerOutput) -> None:
    if scheduler_output.scheduled_spec_decode_tokens and scheduler.has_mamba_layers:
        for req_id, _ in batches.first_chunks(scheduler_output):
            padding = len(scheduler_output.scheduled_spec_decode_tokens.pop(req_id, ()))
            scheduler_output.num_scheduled_tokens[req_id] -= padding
            scheduler_output.total_num_scheduled_tokens -= padding
