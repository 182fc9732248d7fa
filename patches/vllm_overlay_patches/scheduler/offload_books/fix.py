"""The connector's list of a request's blocks and keys gets out of step with the scheduler's."""

import copy
from functools import partial
from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat.code import names_used_by, source_of
from vllm_overlay_patches.seams.spying import spy_on

CONNECTOR = "OffloadingConnectorScheduler"
_HOW_MANY = "_calc_num_offloadable_tokens"


def keep_the_books(target: Target) -> None:
    if "class _ChunkKeys" in source_of(target.find("RequestGroupState").__module__):
        raise NotNeeded("the connector derives a request's keys, and keeps no list of them")
    target.around(f"{CONNECTOR}.build_connector_meta", _build)
    if "finished_req_ids" in used_by(target, "_build_store_jobs"):
        target.get(f"{CONNECTOR}.{_HOW_MANY}")
        target.around(f"{CONNECTOR}.build_connector_meta", _mind_the_ended)


def used_by(target: Target, method: str) -> tuple[str, ...]:
    return names_used_by(getattr(target.get(CONNECTOR), method, None))


@only_if("scheduler_output.scheduled_new_reqs or scheduler_output.preempted_req_ids")
def _build(proceed: Proceed[object], connector: Any, scheduler_output: Any) -> object:
    for new in scheduler_output.scheduled_new_reqs:
        if (books := connector._req_status.get(new.req_id)) and books.req.resumable:
            _begin_a_turn(books)
    if not (scheduler_output.preempted_req_ids and getattr(connector, "_current_batch_load_jobs", None)):
        return proceed()
    # After a reset, a request can start a load in the step that tells of its preemption.
    plan, loading = (
        copy.copy(scheduler_output),
        {each.req_id for each in connector._current_batch_load_jobs.values()},
    )
    plan.preempted_req_ids = scheduler_output.preempted_req_ids - loading
    return proceed(scheduler_output=plan)


def _begin_a_turn(books: Any) -> None:
    """The plan has all of its blocks again, and the last turn's last token is gone from its keys."""
    for group in books.group_states:
        group.block_ids.clear()
        group.offload_keys.clear()


@only_if("scheduler_output.finished_req_ids")
def _mind_the_ended(proceed: Proceed[object], connector: Any, scheduler_output: object) -> object:
    """For this step alone, since the method is called for every request in every step."""
    stop = spy_on(connector, _HOW_MANY, partial(_only_the_computed, connector))
    try:
        return proceed()
    finally:
        stop()


def _only_the_computed(connector: Any, tokens: int, req_status: Any, *_: object, **__: object) -> int:
    """vLLM takes all of an ended request's tokens to be in the cache, even if it never ran."""
    if not req_status.req.is_finished():
        return tokens
    groups = zip(connector.config.kv_group_configs, req_status.group_states, strict=True)
    in_blocks = (len(books.block_ids) * group.tokens_per_block for group, books in groups)
    return int(min(tokens, req_status.req.num_computed_tokens, *in_blocks))
