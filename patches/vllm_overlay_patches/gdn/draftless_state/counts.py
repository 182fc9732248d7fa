"""The V1 runner drops a request's count of accepted tokens when it leaves the request out of a step.

That happens when the token budget runs out, and in a pause. The count says which slot holds the request's
Mamba state, so it is kept with the request, and put back when the request returns to the batch.
"""

from typing import Any

import torch
from torch import Tensor

from vllm_overlay import Target
from vllm_overlay_patches.compat.runners import V1Runner, keeps_accepted_counts_on_the_device
from vllm_overlay_patches.hook_points.model_step import UPDATE_STATES

_KEPT, _RETURNING = "_overlay_num_accepted_tokens", "_overlay_returning_requests"


def keep_across_skipped_steps(target: Target) -> None:
    UPDATE_STATES.before(target, _keep_and_fetch)
    target.after("GPUModelRunner._prepare_inputs", _put_back)


def current(runner: V1Runner) -> Tensor:
    if keeps_accepted_counts_on_the_device(runner):
        return runner.num_accepted_tokens.gpu
    return torch.from_numpy(runner.input_batch.num_accepted_tokens_cpu)


def _keep_and_fetch(runner: Any, scheduler_output: Any) -> None:
    if not (runner.speculative_config and runner.model_config.is_hybrid):
        return
    rows, scheduled = runner.input_batch.req_id_to_index, scheduler_output.num_scheduled_tokens
    if left_out := rows.keys() - scheduled.keys() - scheduler_output.finished_req_ids:
        counts = _after_the_last_step(runner)
        for request_id in left_out:
            setattr(runner.requests[request_id], _KEPT, counts[rows[request_id]])
    # A request that was preempted, or that has a new chunk of streaming input, has its state recomputed.
    cached = scheduler_output.scheduled_cached_reqs
    continuing = set(cached.req_ids) - set(cached.resumed_req_ids)
    returning = {}
    for request_id in scheduled.keys() - rows.keys():
        count = getattr(runner.requests.get(request_id), _KEPT, None)
        if count is not None and request_id in continuing:
            returning[request_id] = count
    setattr(runner, _RETURNING, returning)


def _after_the_last_step(runner: Any) -> Tensor:
    """Returns a copy of the accepted counts, in the row order of the last step."""
    if getattr(runner.cache_config, "mamba_cache_mode", None) != "align":
        return current(runner).clone()  # on the device, so nothing waits
    # Here the host's counts are the corrected ones, and vLLM waits for them in every step too.
    if event := getattr(runner, "num_accepted_tokens_event", None):
        event.synchronize()
    return runner.input_batch.num_accepted_tokens_cpu_tensor.clone()


def _put_back(_: object, runner: Any) -> None:
    for request_id, count in getattr(runner, _RETURNING, {}).items():
        row = runner.input_batch.req_id_to_index[request_id]
        if count.is_cpu:
            runner.input_batch.num_accepted_tokens_cpu[row] = count = int(count)
        runner.num_accepted_tokens.gpu[row].fill_(count)
