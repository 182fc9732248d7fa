"""Drops a step's output for each request in which the runner found NaN, before the scheduler reads it."""

import logging
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.common import counters
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.scheduler import (
    ByClient,
    ModelRunnerOutput,
    Request,
    Scheduler,
    SchedulerOutput,
)
from vllm_overlay_patches.hook_points import in_flight
from vllm_overlay_patches.hook_points.scheduler import UPDATE_FROM_OUTPUT
from vllm_overlay_patches.runner.nan_logits.detection import SCORE_AGAIN

PATCH = "nan-logits"
_WAS_RECOMPUTED = "_overlay_recomputed_after_nan"
logger = logging.getLogger("vllm.overlay")


def recompute_or_end(target: Target) -> None:
    in_flight.track(target)
    UPDATE_FROM_OUTPUT.around(target, _drop_outputs_with_nan)


def _drop_outputs_with_nan(
    proceed: Proceed[ByClient],
    scheduler: Scheduler,
    scheduler_output: SchedulerOutput,
    model_runner_output: ModelRunnerOutput,
) -> ByClient:
    if not (
        any((model_runner_output.num_nans_in_logits or {}).values()) or model_runner_output.pooler_output
    ):
        return proceed()
    requests = [
        request
        for name in _names_with_nan(scheduler_output, model_runner_output)
        if (request := scheduler.requests.get(name))
        and not (request.is_finished() or in_flight.is_discarded(scheduler, scheduler_output, name))
    ]
    # Dummy weights are for benchmarks, in which no answer means anything and NaN is common.
    if requests and scheduler.vllm_config.load_config.load_format != "dummy":
        _evict_from_prefix_cache(scheduler, requests)
        for request in reversed(requests):  # each goes to the front of the queue
            _recompute_or_end(scheduler, request)
    return proceed()


def _names_with_nan(scheduler_output: SchedulerOutput, output: ModelRunnerOutput) -> list[str]:
    """The logits of a prefill chunk that is not the last are never used, so they do not count."""
    counts, drafts = output.num_nans_in_logits or {}, scheduler_output.scheduled_spec_decode_tokens
    sampled = zip(output.req_ids, output.sampled_token_ids or (), strict=False)
    names = [name for name, tokens in sampled if counts.get(name) and (tokens or name in drafts)]
    pooled = zip(output.req_ids, output.pooler_output or (), strict=False)
    return names + [name for name, values in pooled if values is not None and values.isnan().any()]


def _evict_from_prefix_cache(scheduler: Scheduler, requests: list[Any]) -> None:
    """Blocks are found by hash, since the request has already freed its earlier Mamba and window blocks."""
    hashes = {bytes(each) for request in requests for each in request.block_hashes}
    if not hashes:
        return
    # A cached block's key starts with the hash of one of the request's blocks of tokens.
    length = len(next(iter(hashes)))
    blocks = scheduler.kv_cache_manager.block_pool.blocks
    scheduler.kv_cache_manager.evict_blocks(
        {block.block_id for block in blocks if block.block_hash and block.block_hash[:length] in hashes}
    )


def _recompute_or_end(scheduler: Scheduler, request: Request) -> None:
    in_flight.discard_output(scheduler, request)
    if getattr(request, _WAS_RECOMPUTED, False):
        logger.error("vllm-overlay: request %s ends in an error: its output is NaN again", request.request_id)
        in_flight.refuse(
            scheduler, request, PATCH, "the model's output is NaN, also after it was computed again"
        )
        return
    logger.warning(
        "vllm-overlay: the model's output for request %s is NaN, so it is recomputed", request.request_id
    )
    counters.count(PATCH, counters.NAN, scheduler)
    setattr(request, _WAS_RECOMPUTED, True)
    request.skip_reading_prefix_cache = True  # a KV connector may have saved the same blocks
    if request.status.name == "RUNNING":
        queues.preempt(scheduler, request)
    if request.sampling_params and request.sampling_params.prompt_logprobs is not None:
        _ask_for_prompt_logprobs_again(scheduler, request)


def _ask_for_prompt_logprobs_again(scheduler: Scheduler, request: Request) -> None:
    def tell_the_runner(scheduler_output: SchedulerOutput) -> None:
        vars(scheduler_output).setdefault(SCORE_AGAIN, []).append(request.request_id)

    if not request.num_output_tokens:  # otherwise they have already been sent
        in_flight.when_next_scheduled(scheduler, request, tell_the_runner)
