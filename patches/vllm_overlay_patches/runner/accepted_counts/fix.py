"""A step's accepted counts are copied to the host while the next step is already moving the batch's rows.

The V1 runner later gathers them by each request's previous row. That is right only if the copy landed after
the moves, so the moves are kept away from the buffer in which it lands.
"""

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import runner as probes
from vllm_overlay_patches.compat.runners import V1Runner
from vllm_overlay_patches.compat.scheduler import SchedulerOutput
from vllm_overlay_patches.hook_points.model_step import UPDATE_STATES


def keep_counts_in_place(target: Target) -> None:
    probes.gathers_counts_by_previous_row.require(target)
    # Later releases read the host's counts under async scheduling only if the Mamba cache mode is "align".
    only_when_aligned = not probes.reads_host_counts_in_every_cache_mode.is_faulty(target)

    def move_rows(proceed: Proceed[object], runner: V1Runner, scheduler_output: SchedulerOutput) -> object:
        is_racing = (
            runner.speculative_config and runner.use_async_scheduling and runner.model_config.is_hybrid
        )
        if not is_racing or (only_when_aligned and runner.cache_config.mamba_cache_mode != "align"):
            return proceed()
        return _move_rows_but_not_counts(proceed, runner, scheduler_output)

    UPDATE_STATES.around(target, move_rows)


def _move_rows_but_not_counts(proceed: Proceed[object], runner: V1Runner, step: SchedulerOutput) -> object:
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
