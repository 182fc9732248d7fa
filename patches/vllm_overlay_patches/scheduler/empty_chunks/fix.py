"""Chunked prefill can round `num_new_tokens` down to 0 in every step. The request then gets a short chunk."""

from typing import Any

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Request, Scheduler
from vllm_overlay_patches.hook_points import in_flight
from vllm_overlay_patches.hook_points.scheduler import ENCODER_INPUTS, MAMBA_SPLIT

IDLE_STEPS, MOST_REFUSALS = 8, 1000
Images = tuple[Any, ...]
"""The result of `_try_schedule_encoder_inputs`: the inputs to encode, `num_new_tokens`, and more."""


class _Wait:
    """Tracks how long one request has been given no tokens."""

    def __init__(self) -> None:
        self.is_hopeless = False
        self.was_cut_for_good = False
        self._position, self._refusals = -1, 0

    def is_over(self, scheduler: object, position: int, is_for_good: bool) -> bool:
        self._refusals = self._refusals + 1 if position == self._position else 1
        self._position = position
        is_long = (
            self._refusals >= MOST_REFUSALS
            or min(self._refusals, in_flight.of(scheduler).empty_steps_in_a_row) >= IDLE_STEPS
        )
        self.is_hopeless |= is_for_good or is_long
        return self.is_hopeless


def never_nothing(target: Target) -> None:
    probes.waits_for_ever_on_an_empty_chunk.require(target)
    in_flight.track(target)
    MAMBA_SPLIT.around(target, _part_of_a_block)
    ENCODER_INPUTS.around(target, _up_to_the_image)


def _part_of_a_block(
    proceed: Proceed[int],
    scheduler: Scheduler,
    request: Request,
    num_new_tokens: int,
    num_new_local_computed_tokens: int,
    num_external_computed_tokens: int,
) -> int:
    if (count := proceed()) or num_new_tokens <= 0 or not hasattr(scheduler, "kv_cache_manager"):
        return count
    start = request.num_computed_tokens + num_new_local_computed_tokens + num_external_computed_tokens
    block, wait = scheduler.cache_config.block_size, attached(request, _Wait)
    is_for_good = wait.was_cut_for_good or scheduler.max_num_scheduled_tokens < block
    return min(num_new_tokens, block - start % block) if wait.is_over(scheduler, start, is_for_good) else 0


def _up_to_the_image(
    proceed: Proceed[Images],
    scheduler: Scheduler,
    request: Request,
    num_computed_tokens: int,
    num_new_tokens: int,
    encoder_compute_budget: int,
    shift_computed_tokens: int,
) -> Images:
    found, wait = proceed(), attached(request, _Wait)
    wait.was_cut_for_good = found[1] < num_new_tokens and _is_alone(
        scheduler, request, encoder_compute_budget
    )
    if found[1] or num_new_tokens <= 0 or in_flight.has_output_for(scheduler, request):
        return found
    if not wait.is_over(scheduler, num_computed_tokens, wait.was_cut_for_good):
        return found
    _let_go_of_idle_images(scheduler, request, num_computed_tokens)
    gaps = (each.mm_position.offset - num_computed_tokens for each in request.mm_features)
    if gap := next((each for each in gaps if 0 < each <= shift_computed_tokens), 0):
        # The drafter goes without the multimodal item that it would look into.
        return proceed(num_new_tokens=min(gap, num_new_tokens), shift_computed_tokens=0)
    return proceed()


def _is_alone(scheduler: Scheduler, request: Request, encoder_budget: int) -> bool:
    """Tells whether no other request uses the encoder cache or budget, so that waiting cannot help."""
    users = getattr(scheduler.encoder_cache_manager, "cached", {}).values()
    return (
        encoder_budget == scheduler.max_num_encoder_input_tokens
        and not (scheduler.scheduler_config.disable_chunked_mm_input or scheduler.is_encoder_decoder)
        and all(each <= {request.request_id} for each in users)
        and not in_flight.has_output_for(scheduler, request)
    )


def _let_go_of_idle_images(scheduler: Scheduler, request: Request, position: int) -> None:
    """The encoder outputs stay in the cache until their room is needed."""
    for each in queues.waiting(scheduler):
        scheduler.encoder_cache_manager.free(each)
    queues.keep_only_the_encoder_input_at(scheduler, request, position)
