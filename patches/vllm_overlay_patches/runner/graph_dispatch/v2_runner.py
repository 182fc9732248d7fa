"""Older V2 runners pick the CUDA graph by the batch's shape, and take a prompt's last token for a prefill."""

from contextvars import ContextVar
from typing import Any

from vllm_overlay import Proceed, Target, noting
from vllm_overlay_patches.compat import batches
from vllm_overlay_patches.compat.probes import runner as probes
from vllm_overlay_patches.compat.runners import mamba_groups
from vllm_overlay_patches.compat.scheduler import SchedulerOutput

_PREPARE = "MambaHybridModelState.prepare_attn"
_has_prefills: ContextVar[bool] = ContextVar("has_prefills", default=False)


def keep_prefills_from_graphs(target: Target) -> None:
    target.find("get_uniform_token_count")
    target.around("GPUModelRunner.execute_model", _find_prefills)
    target.around("get_uniform_token_count", _not_uniform_with_prefills)


def run_last_tokens_as_decodes(target: Target) -> None:
    probes.runs_a_last_token_as_a_prefill.require(target)
    target.around(_PREPARE, _with_last_tokens_as_decodes)


def _find_prefills(
    proceed: Proceed[object], runner: object, scheduler_output: SchedulerOutput, dummy_run: bool
) -> object:
    if dummy_run or not (mamba_groups(runner) and batches.prefills(scheduler_output)):
        return proceed()
    return noting(_has_prefills, True, proceed)


def _not_uniform_with_prefills(proceed: Proceed[int | None]) -> int | None:
    return None if _has_prefills.get() else proceed()


def _with_last_tokens_as_decodes(proceed: Proceed[object], _: object, input_batch: Any) -> object:
    """A last token that is padded with drafts must be a decode, since a prefill cannot take them back."""
    is_prefilling, scheduled = input_batch.is_prefilling_np, input_batch.num_scheduled_tokens
    if not is_prefilling.any():
        return proceed()
    drafts = 0 if input_batch.num_draft_tokens_per_req is None else input_batch.num_draft_tokens_per_req
    is_first_chunk = input_batch.seq_lens_cpu_upper_bound[: len(scheduled)].numpy() == scheduled
    input_batch.is_prefilling_np = is_prefilling & (is_first_chunk | (scheduled - drafts > 1))
    try:
        return proceed()
    finally:
        input_batch.is_prefilling_np = is_prefilling
