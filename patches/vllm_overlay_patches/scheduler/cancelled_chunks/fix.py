"""A chunk's blocks and encoder inputs are cached when it is scheduled, and stay there if it is preempted."""

from functools import partial
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Request, Scheduler, SchedulerOutput
from vllm_overlay_patches.hook_points import in_flight
from vllm_overlay_patches.hook_points.scheduler import ENCODER_INPUTS, PREEMPT

_PLANNED = "_overlay_planned_images"


def take_back_chunks(target: Target) -> None:
    in_flight.track(target)
    if probes.keeps_preempted_encoder_inputs.is_faulty(target):
        ENCODER_INPUTS.around(target, _note_images)
    PREEMPT.before(target, _take_back)


def _note_images(proceed: Proceed[Any], _: object, request: Request, num_computed_tokens: int) -> object:
    found = proceed()
    setattr(request, _PLANNED, (num_computed_tokens, found[0]))
    return found


def _take_back(scheduler: Scheduler, request: Request) -> None:
    # with FCFS, a preempted request has not been scheduled in this step
    if scheduler.policy.name != "PRIORITY":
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
            in_flight.of(scheduler).after_schedule.append(partial(_encode_or_forget, scheduler, name))


def _encode_or_forget(scheduler: Scheduler, image: str, scheduler_output: SchedulerOutput) -> None:
    """Another request in the step may rely on this encoder input. If none does, it is dropped."""
    cache, encoded = scheduler.encoder_cache_manager, scheduler_output.scheduled_encoder_inputs
    uses = [
        (request, index)
        for request in filter(None, map(scheduler.requests.get, cache.cached.get(image, ())))
        for index in cache.get_cached_input_ids(request)
        if request.mm_features[index].identifier == image
    ]
    if image not in cache.cached or any(index in encoded.get(each.request_id, ()) for each, index in uses):
        return
    for request, index in uses:
        if request.request_id in scheduler_output.num_scheduled_tokens:
            encoded.setdefault(request.request_id, []).append(index)
            return
    for request, index in uses:
        cache.free_encoder_input(request, index)
    cache.num_free_slots += cache.freeable.pop(image)
    del cache.cached[image]
    getattr(cache, "num_embeds_by_hash", {}).pop(image, None)
