"""Turns a journal entry back into a `Request`, in the state in which a preemption leaves one."""

import copy
from functools import partial
from itertools import pairwise
from typing import Any

from vllm.v1.request import Request, StreamingUpdate

from vllm_overlay_patches.compat.engine import Engine, keeps_exact_streaming_input
from vllm_overlay_patches.engine.recovery import grammars, rows
from vllm_overlay_patches.engine.recovery.journal import Entry, copy_of

_SENT_WITH_THE_FIRST_TOKEN = ("prompt_logprobs", "prompt_logprob_token_ids")


class NotReplayable(Exception):
    pass


def rebuild(engine: Engine, entry: Entry) -> Any:
    sent = entry.turns[0].sent
    request = _before_this_turns_tokens(engine, entry, engine.request_block_hasher)
    if sent:
        request.append_output_token_ids(list(sent))
        request.sampling_params = _without_prompt_logprobs(request.sampling_params)
    if request.structured_output_request and sent:
        twin = _before_this_turns_tokens(engine, entry, None)
        grammars.resume(engine.structured_output_manager, request, twin, list(sent))
    elif request.structured_output_request:
        engine.structured_output_manager.grammar_init(request)
    if entry.progress:
        _keep_first_prefills_counts(request, entry.request)
    rows.mark(request, entry.progress)
    return request


def add_again(engine: Engine, entry: Entry) -> None:
    request = rebuild(engine, entry)
    entry.request, entry.is_admitted = request, True
    engine.scheduler.add_request(request)
    _date_events(request, entry)
    for turn in entry.turns[1:]:
        engine.scheduler.add_request(_further_turn(engine, turn.arrival))
    if entry.first.resumable and not entry.is_open:
        end = _request(entry.first)
        end.resumable = False
        engine.scheduler.add_request(end)


def _request(arrival: Any, hasher: object = None) -> Any:
    return Request.from_engine_core_request(copy_of(arrival), hasher)


def _further_turn(engine: Engine, arrival: Any) -> Any:
    turn = _request(arrival)
    engine.structured_output_manager.grammar_init(turn)
    return turn


def _before_this_turns_tokens(engine: Engine, entry: Entry, hasher: object) -> Any:
    turns = [*entry.past, entry.turns[0]]
    request = _request(turns[0].arrival, hasher)
    for ended, following in pairwise(turns):
        if not _keeps_all_but_the_last_token(engine):
            raise NotReplayable("on this release, earlier turns cannot be rebuilt under drafts or overlap")
        request.append_output_token_ids(list(ended.sent))
        request.num_computed_tokens = request.num_tokens - 1
        turn = _request(following.arrival)
        if engine.scheduler._update_request_as_session(request, StreamingUpdate.from_request(turn)) is False:
            engine.scheduler.dropped_streaming_updates.remove(request)
            raise NotReplayable("its input has outgrown the model's context")
        request.structured_output_request, request.status = turn.structured_output_request, turn.status
    if len(turns) > 1:
        request.num_computed_tokens = 0
        request.block_hashes.clear()
        request.update_block_hashes()
    return request


def _keeps_all_but_the_last_token(engine: Engine) -> bool:
    is_exact = keeps_exact_streaming_input(engine.scheduler)
    return is_exact or (engine.batch_queue is None and engine.vllm_config.speculative_config is None)


def _without_prompt_logprobs(params: Any) -> Any:
    params = copy.copy(params)
    for name in filter(partial(hasattr, params), _SENT_WITH_THE_FIRST_TOKEN):
        setattr(params, name, None)
    return params


def _keep_first_prefills_counts(request: Any, earlier: Any) -> None:
    request.num_preemptions = 1
    if hasattr(request, "prefill_stats"):
        request.prefill_stats = None  # these were sent with the first token
    else:
        request.num_cached_tokens = earlier.num_cached_tokens  # this is sent with every token


def _date_events(request: Any, entry: Entry) -> None:
    """The queue time in vLLM's metrics should count from the request's first arrival."""
    if entry.progress:
        request.events.clear()
    for event in request.events:
        event.timestamp = entry.arrived_at
