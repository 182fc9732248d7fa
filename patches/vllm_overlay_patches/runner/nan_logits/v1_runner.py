"""The V1 runner's own NaN count synchronizes with the device, and assumes one row of logits a request."""

import math
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from torch import Tensor

from vllm_overlay import Target, attached
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.runners import V1Runner
from vllm_overlay_patches.compat.scheduler import SchedulerOutput
from vllm_overlay_patches.hook_points.model_step import SAMPLE_TOKENS, UPDATE_STATES
from vllm_overlay_patches.runner.nan_logits.detection import SCORE_AGAIN, nan_if_any_is

_CHECK = "_overlay_nan_check"


@dataclass
class _Check:
    """A step's copy to the host. It is queued before the sampled tokens' copy, so it arrives with them."""

    maxima: Tensor
    drafts_by_request: list[int] | None

    def report_in(self, output: Any) -> None:
        maxima = self.maxima.tolist()
        if not math.isnan(sum(maxima)):
            return
        output.num_nans_in_logits, first_row = {}, 0
        drafts = self.drafts_by_request or repeat(0)
        for name, tokens, count in zip(output.req_ids, output.sampled_token_ids, drafts, strict=False):
            # Any further rows follow a rejected draft, and were not used.
            used_rows = maxima[first_row : first_row + max(1, len(tokens))]
            output.num_nans_in_logits[name] = sum(map(math.isnan, used_rows))
            first_row += 1 + count


class _Sampling:
    check: _Check | None = None


def detect(target: Target) -> None:
    probes.is_a_tested_scheduler.require(target)  # or nothing would act on what is found
    target.before("GPUModelRunner._sample", _start_the_check)
    SAMPLE_TOKENS.after(target, _report_now_or_later)
    target.after("AsyncGPUModelRunnerOutput.get_output", _report)
    UPDATE_STATES.after(target, _score_prompts_again)


def _start_the_check(runner: V1Runner, logits: Tensor, spec_decode_metadata: Any) -> None:
    drafts = spec_decode_metadata and spec_decode_metadata.num_draft_tokens
    attached(runner, _Sampling).check = _Check(nan_if_any_is(logits).to("cpu", non_blocking=True), drafts)


def _report_now_or_later(output: Any, runner: V1Runner) -> None:
    sampling = attached(runner, _Sampling)
    check, sampling.check = sampling.check, None
    if check and hasattr(output, "get_output"):
        setattr(output, _CHECK, check)
    elif check:
        check.report_in(output)


def _report(output: object, async_output: object) -> None:
    if check := getattr(async_output, _CHECK, None):
        check.report_in(output)


def _score_prompts_again(_: object, runner: V1Runner, scheduler_output: SchedulerOutput) -> None:
    """The runner forgets that a request wants prompt logprobs once it has returned them."""
    for req_id in getattr(scheduler_output, SCORE_AGAIN, ()):
        wanted = runner.requests[req_id].sampling_params.prompt_logprobs
        runner.num_prompt_logprobs[req_id] = runner.input_batch.vocab_size if wanted == -1 else wanted
