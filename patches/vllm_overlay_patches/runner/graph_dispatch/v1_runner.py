"""The V1 runner decides three times whether a request is a decode, and each time by another rule.

It picks the CUDA graph by the batch's shape. It sorts the rows, and the Mamba builders split them, by whether
a request is still in its prompt. A FULL graph reads buffers that a builder refreshes only for decodes.
"""

from dataclasses import dataclass, field

import numpy as np

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat import batches
from vllm_overlay_patches.compat.probes import runner as probes
from vllm_overlay_patches.compat.runners import V1Runner, mamba_groups
from vllm_overlay_patches.compat.scheduler import SchedulerOutput
from vllm_overlay_patches.hook_points.model_step import ATTENTION_METADATA, UPDATE_STATES


@dataclass
class _Step:
    is_being_prepared: bool = False
    """This is true from a real step's start until its metadata is built, on a model with Mamba layers."""
    prefills: set[str] = field(default_factory=set)


def tell_prefills_from_decodes(target: Target) -> None:
    probes.marks_prefills_by_the_prompts_end.require(target)
    UPDATE_STATES.before(target, _find_prefills)
    # The CPU runner has its own, which sorts nothing.
    target.around("GPUModelRunner._may_reorder_batch", _with_true_prefills, watch=False)
    target.around("GPUModelRunner._determine_batch_execution_and_padding", _no_decode_graph_for_prefills)
    ATTENTION_METADATA.around(target, _build_metadata)


def _find_prefills(runner: V1Runner, scheduler_output: SchedulerOutput) -> None:
    if mamba_groups(runner):
        step = attached(runner, _Step)
        step.is_being_prepared = scheduler_output.total_num_scheduled_tokens > 0
        step.prefills = batches.prefills(scheduler_output)


def _no_decode_graph_for_prefills(
    proceed: Proceed[object], runner: V1Runner, force_uniform_decode: bool | None
) -> object:
    step = attached(runner, _Step)
    if step.is_being_prepared and step.prefills and force_uniform_decode is None:  # a dummy run sets it
        return proceed(force_uniform_decode=False)
    return proceed()


def _build_metadata(proceed: Proceed[object], runner: V1Runner) -> object:
    try:
        return _with_true_prefills(proceed, runner)
    finally:
        attached(runner, _Step).is_being_prepared = False


def _with_true_prefills(proceed: Proceed[object], runner: V1Runner) -> object:
    """For this call, moves the end of the prompt of each request that vLLM would put in the wrong class.

    A prompt's last token can run as a decode, and must when it is padded with drafts, which a prefill kernel
    cannot take back. Output that is recomputed after a preemption is a prefill, though it is past the prompt.
    """
    step, batch = attached(runner, _Step), runner.input_batch
    if not step.is_being_prepared:
        return proceed()
    computed, prompt_lengths = batch.num_computed_tokens_cpu, batch.num_prompt_tokens
    prompt_lengths[batch.num_reqs :] = 0  # or a request that has left makes a padding row look like a prefill
    rows_in_prompts = np.flatnonzero(computed[: batch.num_reqs] < prompt_lengths[: batch.num_reqs])
    true_lengths = {}
    for req_id in step.prefills.symmetric_difference(batch.req_ids[row] for row in rows_in_prompts):
        row = batch.req_id_to_index[req_id]
        true_lengths[req_id] = prompt_lengths[row]
        prompt_lengths[row] = computed[row] + (req_id in step.prefills)
    try:
        return proceed()
    finally:
        for req_id, length in true_lengths.items():  # the call may have moved their rows
            prompt_lengths[batch.req_id_to_index[req_id]] = length
