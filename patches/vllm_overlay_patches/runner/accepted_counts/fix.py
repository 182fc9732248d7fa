"""A step's accepted counts are copied to the host while the next step is already moving the batch's rows.

The V1 runner later gathers them by each request's previous row. That is right only if the copy landed after
the moves, so the moves are kept away from the buffer in which it lands.
"""

from vllm_overlay import NotFound, Proceed, Target
from vllm_overlay_patches.compat.batches import ScheduledBatch
from vllm_overlay_patches.compat.code import mentions
from vllm_overlay_patches.compat.runners import V1Runner
from vllm_overlay_patches.seams.model_step import UPDATE_STATES


def keep_counts_in_place(target: Target) -> None:
    prepare_inputs = target.find("GPUModelRunner._prepare_inputs")
    if not (
        mentions(prepare_inputs, "prev_positions") and mentions(prepare_inputs, "num_accepted_tokens_cpu")
    ):
        raise NotFound("the runner is not found to gather the host's accepted counts by previous row")
    # Later releases read the host's counts under async scheduling only if the Mamba cache mode is "align".
    only_when_aligned = mentions(prepare_inputs, "mamba_cache_mode")

    def move_rows(proceed: Proceed[object], runner: V1Runner, scheduler_output: ScheduledBatch) -> object:
        is_racing = (
            runner.speculative_config and runner.use_async_scheduling and runner.model_config.is_hybrid
        )
        if not is_racing or (only_when_aligned and runner.cache_config.mamba_cache_mode != "align"):
            return proceed()
        return _move_rows_but_not_counts(proceed, runner, scheduler_output)

    UPDATE_STATES.around(target, "accepted counts", move_rows)


def _move_rows_but_not_counts(proceed: Proceed[object], runner: V1Runner, step: ScheduledBatch) -> object:
    batch = runner.input_batch
    counts = batch.num_accepted_tokens_cpu
    batch.num_accepted_tokens_cpu = counts.copy()
    try:
        result = proceed()
    finally:
        batch.num_accepted_tokens_cpu = counts
    if step.total_num_scheduled_tokens and not batch.prev_req_id_to_index:
        # No request goes on from the last step, so vLLM gathers nothing and reads the buffer as it is.
        runner.num_accepted_tokens_event.synchronize()  # as vLLM is about to
        counts.fill(1)
    return result
