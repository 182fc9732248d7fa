"""With `--disable-chunked-mm-input`, vLLM still ends a prefill chunk inside some multimodal items."""

from itertools import pairwise

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Request, Scheduler
from vllm_overlay_patches.hook_points.scheduler import ENCODER_INPUTS


def keep_images_whole(target: Target) -> None:
    probes.is_a_tested_scheduler.require(target)
    ENCODER_INPUTS.around(target, _end_before_the_image)


def _end_before_the_image(
    proceed: Proceed[object],
    scheduler: Scheduler,
    request: Request,
    num_computed_tokens: int,
    num_new_tokens: int,
    shift_computed_tokens: int,
) -> object:
    if not scheduler.scheduler_config.disable_chunked_mm_input or scheduler.is_encoder_decoder:
        return proceed()
    start, end, shift = num_computed_tokens, num_computed_tokens + num_new_tokens, shift_computed_tokens
    budget, places = scheduler.max_num_scheduled_tokens, [each.mm_position for each in request.mm_features]
    longest = min(budget, scheduler.scheduler_config.long_prefill_token_threshold or budget)
    for place in places:
        # An item that is longer than any step is still split, or it would wait for ever.
        if place.offset < end < place.offset + place.length and place.length <= longest:
            end = max(start, place.offset)
    # For a drafter, vLLM stops short of the next item, and so may stop inside the one before it.
    for one, following in pairwise(places):
        if start < following.offset < end + shift and following.offset - shift < one.offset + one.length:
            return proceed(num_new_tokens=end - start, shift_computed_tokens=0)
    return proceed(num_new_tokens=end - start)
