"""The connector notes each request's transfers, and asserts or raises if they are not as it expects."""

from functools import partial
from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.scheduler.offload_books.fix import CONNECTOR, used_by

_JOBS = "transfer_jobs"
Hit = tuple[int | None, bool]


def load_after_saving(target: Target) -> None:
    if _JOBS not in used_by(target, "update_state_after_alloc"):
        raise NotNeeded("a load does not mind a request's other transfers")
    if _JOBS in used_by(target, "get_num_new_matched_tokens"):
        raise NotNeeded("a load waits for a request's other transfers")
    target.after(f"{CONNECTOR}.get_num_new_matched_tokens", _wait_for_its_stores)


def reset_cleanly(target: Target) -> None:
    if "assert not self._current_batch_jobs_to_flush" not in source_of(target.module.__name__):
        raise NotNeeded("the connector has no reset that minds its transfers")
    target.around(f"{CONNECTOR}.reset_cache", partial(_reset, _JOBS not in used_by(target, "reset_cache")))


def _wait_for_its_stores(hit: Hit, connector: Any, request: Any) -> Hit:
    """A request that was just preempted may still be storing, and cannot load meanwhile."""
    return (None, False) if hit[0] and connector._req_status[request.request_id].transfer_jobs else hit


def _reset(leaves_jobs: bool, proceed: Proceed[object], connector: Any) -> object:
    # An earlier reset's, if no step has told the workers of them since.
    unsent, connector._current_batch_jobs_to_flush = connector._current_batch_jobs_to_flush, set()
    try:
        result = proceed()
    finally:
        connector._current_batch_jobs_to_flush |= unsent
    for name, books in list(connector._req_status.items()) if leaves_jobs else ():
        books.transfer_jobs.clear()  # vLLM will not hear of their end
        if books.req.is_finished():
            del connector._req_status[name]
    return result
