"""The V2 runner copies `SamplerOutput.num_nans` to the host with the sampled tokens, if it is filled in."""

from typing import Any

import torch
from torch import Tensor

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.runner.nan_logits.detection import nan_if_any_is

_SAMPLERS = {
    "vllm.v1.worker.gpu.sample.sampler": "Sampler",
    "vllm.v1.worker.gpu.spec_decode.rejection_sampler": "RejectionSampler",
}


def detect(target: Target) -> None:
    probes.is_a_tested_scheduler.require(target)  # or nothing would act on what is found
    for module, sampler in _SAMPLERS.items():
        target.at(module).around(f"{sampler}.__call__", _flag_rows, watch=False)
    target.around("GPUModelRunner.sample", _flag_requests)


def _flag_rows(proceed: Proceed[Any], _: object, logits: Tensor) -> Any:
    maxima = nan_if_any_is(logits)  # first, since a sampler may change the logits in place
    output = proceed()
    if output.num_nans is None:
        # The API server refuses a count that is a bool.
        output.num_nans = maxima.isnan().view(torch.uint8)
    return output


def _flag_requests(proceed: Proceed[Any], runner: Any, _: object, input_batch: Any, /) -> Any:
    if getattr(runner, "batch_sharder", None):
        # Each rank samples some of the requests, and only vLLM's own count is gathered from them.
        runner.sampler.compute_nans = True
    output, num_sampled, *_ = sampled = proceed()
    if output.num_nans is not None and len(output.num_nans) > input_batch.num_reqs:
        # With drafts a request has several rows, but vLLM pairs the rows with the requests one by one.
        before_each_row = torch.nn.functional.pad(output.num_nans.cumsum(0), (1, 0))
        first_rows = input_batch.cu_num_logits[:-1]
        # The rows after these follow a rejected draft, and were not used.
        output.num_nans = before_each_row[first_rows + num_sampled] - before_each_row[first_rows]
    return sampled
