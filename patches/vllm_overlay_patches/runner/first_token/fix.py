"""A short first chunk may go to a decode kernel, which reads the Mamba state, so that state is zeroed."""

from typing import Any

import torch

from vllm_overlay import Target
from vllm_overlay_patches.compat import batches, kv
from vllm_overlay_patches.compat.runners import mamba_groups
from vllm_overlay_patches.compat.scheduler import SchedulerOutput
from vllm_overlay_patches.hook_points.model_step import UPDATE_REQUESTS, UPDATE_STATES


def clear_in_v1_runner(target: Target) -> None:
    UPDATE_STATES.after(target, _clear_new_states)


def clear_in_v2_runner(target: Target) -> None:
    target.find(*UPDATE_REQUESTS.paths)
    UPDATE_REQUESTS.after(target, _clear_new_states)


def _clear_new_states(_: object, runner: Any, scheduler_output: SchedulerOutput) -> None:
    if not (groups := mamba_groups(runner)):
        return
    longest_decode = 1 + (
        runner.speculative_config.num_speculative_tokens if runner.speculative_config else 0
    )
    layers = runner.compilation_config.static_forward_context
    for req_id, block_ids in batches.first_chunks(scheduler_output):
        if block_ids and scheduler_output.num_scheduled_tokens[req_id] <= longest_decode:
            for index, group in groups.items():
                for name in layers.keys() & group.layer_names:  # others are on other pipeline stages
                    torch._foreach_zero_([state[block_ids[index][0]] for state in kv.states_of(layers[name])])
