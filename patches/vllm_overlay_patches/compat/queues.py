"""Finds and moves requests in the scheduler's queues, whose names differ between releases."""

import time
from typing import Any

from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.compat.scheduler import Request, Scheduler

_QUEUES = ("kv_holding_waiting", "skipped_waiting", "async_kv_waiting", "waiting")


def hybrids_take_loads() -> bool:
    """vLLM 0.22 and earlier assert if a KV connector has a hit for a Mamba hybrid."""
    return "is not verified yet" not in source_of("vllm.v1.core.sched.scheduler")


def waiting(scheduler: Scheduler) -> list[Any]:
    return [request for queue in _QUEUES for request in getattr(scheduler, queue, ())]


def waiting_with_blocks(scheduler: Scheduler) -> list[Any]:
    return [each for each in waiting(scheduler) if each.num_computed_tokens or _was_given_a_load(each)]


def is_any_loading(scheduler: Scheduler) -> bool:
    loaders = filter(_was_given_a_load, waiting(scheduler))
    return any(each.request_id not in scheduler.finished_recving_kv_req_ids for each in loaders)


def is_any_moving(scheduler: Scheduler) -> bool:
    """Tells whether a KV connector is loading blocks, or still holds those of a finished request."""
    return is_any_loading(scheduler) or any(each.is_finished() for each in scheduler.requests.values())


def _was_given_a_load(request: Request) -> bool:
    return bool(request.status.name == "WAITING_FOR_REMOTE_KVS")


def is_for_another_node(scheduler: Scheduler, request: Request) -> bool:
    """Tells whether a KV connector may keep the request's blocks for a decode node to read."""
    if scheduler.connector is None or not request.kv_transfer_params:
        return False
    return bool(scheduler.vllm_config.kv_transfer_config.is_kv_producer)


def take_out(scheduler: Scheduler, request: Request) -> None:
    for queue in filter(None, (getattr(scheduler, name, None) for name in _QUEUES)):
        queue.remove_requests([request])
    getattr(scheduler, "deferred_waiting", set()).discard(request)


def requeue(scheduler: Scheduler, request: Request) -> None:
    """Moves the request to the one queue that fits its status."""
    take_out(scheduler, request)
    scheduler._enqueue_waiting_request(request)


def preempt(scheduler: Scheduler, request: Request) -> None:
    scheduler.running.remove(request)
    scheduler._preempt_request(request, time.monotonic())
    # It may resume at once.
    getattr(scheduler, "prev_step_scheduled_req_ids", set()).discard(request.request_id)


def hold_until_this_step_returns(scheduler: Any, request: Any) -> None:
    steps = scheduler.vllm_config.max_concurrent_batches
    request.next_decode_eligible_step = scheduler.current_step + steps


def set_max_num_running_reqs(scheduler: Scheduler, count: int) -> int:
    """Sets how many requests may run at once, and returns the previous limit."""
    name = "max_num_active_reqs" if hasattr(scheduler, "max_num_active_reqs") else "max_num_running_reqs"
    before: int = getattr(scheduler, name)
    setattr(scheduler, name, count)
    return before


def free_blocks(scheduler: Scheduler, request: Request) -> None:
    """Frees the blocks of a request that is not running. Cached blocks stay in the prefix cache."""
    getattr(scheduler, "_free_request_blocks", scheduler.kv_cache_manager.free)(request)
    scheduler.encoder_cache_manager.free(request)
    getattr(scheduler, "_inflight_prefills", set()).discard(request)
    if unreserve := getattr(scheduler, "_unreserve_parked", None):
        unreserve(request)
    request.num_computed_tokens = 0


def release_stale_reservations(scheduler: Any) -> None:
    """vLLM keeps blocks reserved for the rest of a prompt, even after its KV load has failed."""
    reserved: set[Any] = getattr(scheduler, "_inflight_prefills", set())
    # later releases keep the reservations of loads here
    parked = getattr(scheduler, "_parked_reservations", ())
    stale = {
        each for each in (*reserved, *parked) if not (each.num_computed_tokens or _was_given_a_load(each))
    }
    reserved -= stale
    for request in stale.intersection(parked):
        scheduler._unreserve_parked(request)


def keep_only_the_encoder_input_at(scheduler: Scheduler, request: Request, position: int) -> None:
    cache = scheduler.encoder_cache_manager
    for index in list(cache.get_cached_input_ids(request)):
        place = request.mm_features[index].mm_position
        if not place.offset <= position < place.offset + place.length:
            cache.free_encoder_input(request, index)


def blocks_of(scheduler: Scheduler, request: Request) -> list[tuple[int, list[Any]]]:
    """Returns, for each KV cache group, its block size and the request's blocks."""
    managers = scheduler.kv_cache_manager.coordinator.single_type_managers
    return [(each.block_size, each.req_to_blocks.get(request.request_id, [])) for each in managers]


def hash_block_size(scheduler: Scheduler) -> int:
    return int(scheduler.kv_cache_manager.block_pool.hash_block_size)


def frees_as_it_goes(manager: Any) -> bool:
    """Tells whether a group frees blocks as the request goes on, as sliding windows and Mamba do."""
    return bool(manager.get_num_skipped_tokens(1 << 40))
