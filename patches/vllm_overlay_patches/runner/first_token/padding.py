"""A request with one token to compute is padded with drafts, so that its batch keeps a decode's shape.

If that token is its first, it goes to a prefill kernel, and the padding stays in its recurrent state.
"""

from typing import Any

from vllm_overlay import NotFound, Target
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat import batches
from vllm_overlay_patches.compat.code import source_of


def do_not_pad_first_tokens(target: Target) -> None:
    if "pad_spec_decode" not in source_of(target.module.__name__):
        raise NotFound("the scheduler is not found to pad a new request with drafts")
    target.before("Scheduler._update_after_schedule", _remove_the_padding)


@only_if("scheduler_output.scheduled_spec_decode_tokens and scheduler.has_mamba_layers")
def _remove_the_padding(scheduler: Any, scheduler_output: batches.ScheduledBatch) -> None:
    if scheduler_output.scheduled_spec_decode_tokens and scheduler.has_mamba_layers:
        for req_id, _ in batches.first_chunks(scheduler_output):
            padding = len(scheduler_output.scheduled_spec_decode_tokens.pop(req_id, ()))
            scheduler_output.num_scheduled_tokens[req_id] -= padding
            scheduler_output.total_num_scheduled_tokens -= padding
