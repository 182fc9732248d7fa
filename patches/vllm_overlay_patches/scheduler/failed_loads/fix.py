"""vLLM rewinds a request to its first invalid block. Where that cannot work, the request is recomputed."""

import logging

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.scheduler import Request, Scheduler, SchedulerOutput
from vllm_overlay_patches.hook_points import in_flight
from vllm_overlay_patches.hook_points.scheduler import UPDATE_FROM_OUTPUT
from vllm_overlay_patches.scheduler.failed_loads.damage import BEING_READ, spread

logger = logging.getLogger("vllm.overlay")


def recover_from_failed_loads(target: Target) -> None:
    in_flight.track(target)
    UPDATE_FROM_OUTPUT.before(target, _remember_the_step)
    target.around("Scheduler._handle_invalid_blocks", _handle)


def _remember_the_step(scheduler: Scheduler, scheduler_output: SchedulerOutput) -> None:
    if scheduler.connector is not None:
        setattr(scheduler, BEING_READ, scheduler_output)


def _handle(proceed: Proceed[set[str]], scheduler: Scheduler, invalid_block_ids: set[int]) -> set[str]:
    """Returns the requests whose output must not be read. vLLM ends them, unless they are recomputed."""
    names, spoilt = spread(scheduler, invalid_block_ids)
    # vLLM leaves the invalid blocks in the prefix cache for their request to recompute, and others may hit
    # them.
    blocks = scheduler.kv_cache_manager.block_pool.blocks
    if cached := {each for each in spoilt if each < len(blocks) and blocks[each].block_hash is not None}:
        scheduler.kv_cache_manager.evict_blocks(cached)
    hit = [scheduler.requests.get(name) for name in names]
    if len(scheduler.kv_cache_config.kv_cache_groups) == 1 and all(
        _can_be_wound_back(scheduler, each) for each in hit
    ):
        unread = proceed()
        # otherwise a later encoder input could keep out the one that it needs again
        for request in filter(None, hit):
            queues.keep_only_the_encoder_input_at(scheduler, request, request.num_computed_tokens)
        return unread
    logger.warning("vllm-overlay: a KV connector load has failed for %d requests", len(hit))
    live = [each for each in hit if each and not each.is_finished()]
    if not scheduler.recompute_kv_load_failures:
        return {each.request_id for each in live}
    for request in reversed(live):
        in_flight.discard_output(scheduler, request)
        if request.status.name == "RUNNING":
            queues.preempt(scheduler, request)
        elif request.status.name == "WAITING_FOR_REMOTE_KVS":  # vLLM frees its blocks once the load has ended
            request.num_computed_tokens = 0
            scheduler.failed_recving_kv_req_ids.add(request.request_id)
    return {each.request_id for each in live}


def _can_be_wound_back(scheduler: Scheduler, request: Request | None) -> bool:
    """vLLM rewinds only requests that are loading or running, and that still have all their blocks."""
    if request is None or any(
        block.is_null for _, blocks in queues.blocks_of(scheduler, request) for block in blocks
    ):
        return False
    if request.status.name != "RUNNING":
        return not (request.is_finished() or request.status.name == "PREEMPTED")
    is_sampling = in_flight.has_output_for(scheduler, request) and not request.is_prefill_chunk
    return not (request.num_output_placeholders or is_sampling)
