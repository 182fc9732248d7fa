"""Streaming routes skip a failed output that has no tokens, so the error is raised as an exception."""

import sys
from typing import Any

import torch

from vllm_overlay import Target
from vllm_overlay_patches.common import failures
from vllm_overlay_patches.common.failures import RequestFailed
from vllm_overlay_patches.compat.front_end import OutputProcessor
from vllm_overlay_patches.hook_points.outputs import PROCESS_OUTPUTS

_NO_REASON = "the engine ended this request in an error"


def raise_errors(target: Target) -> None:
    PROCESS_OUTPUTS.before(target, _raise_errors)
    target.at("vllm.v1.engine.exceptions").after("EngineGenerateError.__init__", _keep_the_reason)


def _raise_errors(processor: OutputProcessor, engine_core_outputs: list[Any]) -> None:
    for output in engine_core_outputs:
        if output.finish_reason is not None and str(output.finish_reason) == "error":
            state = processor.request_states.get(output.request_id)
            if state is not None and not _vllm_reports(output, state):
                _raise_error(output, state)


def _vllm_reports(output: Any, state: Any) -> bool:
    has_error = getattr(output, "error", None) is not None and state.queue is not None
    return has_error or bool(getattr(output, "mm_cache_miss_hashes", None))


def _raise_error(output: Any, state: Any) -> None:
    reason, is_pooling = failures.reason_in(output), state.detokenizer is None
    if is_pooling and output.pooling_output is None:
        # as for an abort; vLLM would take None for a generation request
        output.pooling_output = torch.empty(0)
    would_be_skipped = state.is_prefilling and state.output_kind.name == "DELTA"
    has_a_reason = reason.startswith((failures.UNSERVABLE, failures.INVALID_ANSWER))
    if state.queue is not None and (is_pooling or would_be_skipped or has_a_reason):
        # The queue keeps this exception in preference to the output that follows, which vLLM still counts.
        state.queue.put(RequestFailed(reason if reason.startswith("vllm-overlay") else _NO_REASON))


def _keep_the_reason(_: None, error: Exception) -> None:
    if isinstance(cause := sys.exc_info()[1], RequestFailed) and not error.args:
        error.args = cause.args
