"""The next chunk of streaming input must follow all of the request's tokens but the last.

vLLM goes by `num_computed_tokens`, which steps in flight, accepted drafts and preemptions all change.
"""

from functools import partial
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.scheduler import Request, Scheduler
from vllm_overlay_patches.hook_points import in_flight
from vllm_overlay_patches.hook_points.scheduler import ADD_REQUEST, NEXT_INPUT_CHUNK, STOPPED_REQUEST

PATCH = "streaming-turns"


def join_turns(target: Target) -> None:
    target.find(*NEXT_INPUT_CHUNK.paths)
    in_flight.track(target)
    ADD_REQUEST.around(target, _unless_refused)
    STOPPED_REQUEST.before(target, _end_the_turn)
    NEXT_INPUT_CHUNK.around(target, _join)


def _unless_refused(proceed: Proceed[object], scheduler: Scheduler, request: Request) -> object:
    """The client has not heard of the refusal yet. As a new request, this chunk would lack the history."""
    return None if request.request_id in in_flight.of(scheduler).refused else proceed()


def _end_the_turn(scheduler: Scheduler, request: Request) -> None:
    if not request.resumable or (request.streaming_queue and request.streaming_queue[0] is None):
        return
    kept, computed = request.num_tokens - 1, request.num_computed_tokens
    vars(request)["_overlay_has_answered"] = True
    in_flight.discard_output(scheduler, request)
    request.num_computed_tokens = min(computed, kept)
    if not computed:  # it was preempted, and vLLM is about to take it out of the queues for good
        in_flight.of(scheduler).after_update.append(partial(_requeue, scheduler, request))
    elif _cannot_go_back(scheduler, request, computed - kept):
        in_flight.start_over(scheduler, request)


def _requeue(scheduler: Scheduler, request: Request, _: object) -> None:
    if not request.is_finished():
        queues.requeue(scheduler, request)


def _cannot_go_back(scheduler: Scheduler, request: Request, tokens: int) -> bool:
    # after speculative decoding, the state is not in the slot that a prefill reads
    if scheduler.has_mamba_layers:
        return bool(tokens > 0 or scheduler.num_spec_tokens)
    if tokens <= 0:
        return False
    # A window may have moved on, or the last token may have filled a block that is now in the prefix cache.
    position = request.num_computed_tokens
    for manager in scheduler.kv_cache_manager.coordinator.single_type_managers:
        needed = manager.req_to_blocks[request.request_id][
            manager.get_num_skipped_tokens(position) // manager.block_size :
        ]
        rewritten = manager.req_to_blocks[request.request_id][position // manager.block_size :]
        if any(block.is_null for block in needed) or any(block.block_hash is not None for block in rewritten):
            return True
    return False


def _join(proceed: Proceed[object], scheduler: Scheduler, session: Request, update: Any) -> object:
    if not hasattr(session, "_overlay_has_answered"):
        return proceed()
    kept, computed = session.num_tokens - 1, session.num_computed_tokens
    length = kept + len(update.prompt_token_ids or ())
    if length >= scheduler.max_model_len:
        if hasattr(scheduler, "dropped_streaming_updates"):
            return proceed()
        _refuse(scheduler, session, length)
        return None
    del session.block_hashes[kept // queues.hash_block_size(scheduler) :]
    session.num_computed_tokens = kept
    if scheduler.connector is not None:
        session.num_preemptions = (
            0  # otherwise it would resume after a KV load, and the runner would miss the new prompt
        )
    ending = None if session.status.name == "WAITING_FOR_STREAMING_REQ" else session.sampling_params
    try:
        return proceed()
    finally:
        session.num_computed_tokens = computed
        if ending and _wants_logprobs(ending) != _wants_logprobs(following := session.sampling_params):
            # vLLM still has to build the previous chunk's last output with these
            session.sampling_params = ending
            in_flight.of(scheduler).after_update.append(
                lambda _: setattr(session, "sampling_params", following)
            )


def _wants_logprobs(params: Any) -> bool:
    return getattr(params, "num_logprobs", params.logprobs) is not None


def _refuse(scheduler: Scheduler, session: Request, length: int) -> None:
    why = f"its input has grown to {length} tokens, and the model's length is {scheduler.max_model_len}"
    waits_for_input = type(session.status).WAITING_FOR_STREAMING_REQ
    if session.status == waits_for_input:
        in_flight.refuse(scheduler, session, PATCH, why)
    else:  # its previous input chunk is finishing in this step
        session.streaming_queue.clear()
        session.status = waits_for_input
        scheduler.num_waiting_for_streaming_input += 1
        in_flight.refuse_after_the_step(scheduler, session, PATCH, why)
