"""Blocks and images enter their caches as a chunk is planned, and stay there if it is preempted."""

from functools import partial
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.code import names_used_by
from vllm_overlay_patches.seams import plans
from vllm_overlay_patches.seams.scheduler import IMAGES, PREEMPT, in_the_prompt

_PLANNED = "_overlay_planned_images"


def take_back_chunks(target: Target) -> None:
    plans.track(target)
    if "try_rollback_allocations" not in names_used_by(target.get("Scheduler.schedule")):  # for images alone
        IMAGES.around(target, "note", _note_images)
    PREEMPT.before(target, "take back", _take_back)


@in_the_prompt
def _note_images(proceed: Proceed[Any], _: object, request: Any, num_computed_tokens: int) -> object:
    found = proceed()
    setattr(request, _PLANNED, (num_computed_tokens, found[0]))
    return found


def _take_back(scheduler: Any, request: Any) -> None:
    if scheduler.policy.name != "PRIORITY":  # any other victim has not had its turn in the step
        return
    position = request.num_computed_tokens
    ahead = (
        block for size, blocks in queues.blocks_of(scheduler, request) for block in blocks[position // size :]
    )
    if unwritten := {block.block_id for block in ahead if block.block_hash is not None}:
        scheduler.kv_cache_manager.evict_blocks(unwritten)
    cache, (planned_at, indices) = scheduler.encoder_cache_manager, getattr(request, _PLANNED, (None, ()))
    if planned_at == position and not scheduler.is_encoder_decoder:
        for index in cache.get_cached_input_ids(request).intersection(indices):
            name = request.mm_features[index].identifier
            plans.of(scheduler).after_next.append(partial(_encode_or_forget, scheduler, name))


def _encode_or_forget(scheduler: Any, image: str, plan: Any) -> None:
    """Another request of the step may count on it."""
    cache, encoded = scheduler.encoder_cache_manager, plan.scheduled_encoder_inputs
    uses = [
        (request, index)
        for request in map(scheduler.requests.get, cache.cached.get(image, ()))
        for index in cache.get_cached_input_ids(request)
        if request.mm_features[index].identifier == image
    ]
    if image not in cache.cached or any(index in encoded.get(each.request_id, ()) for each, index in uses):
        return
    for request, index in uses:
        if request.request_id in plan.num_scheduled_tokens:
            encoded.setdefault(request.request_id, []).append(index)
            return
    for request, index in uses:
        cache.free_encoder_input(request, index)
    cache.num_free_slots += cache.freeable.pop(image)
    del cache.cached[image]
    getattr(cache, "num_embeds_by_hash", {}).pop(image, None)
