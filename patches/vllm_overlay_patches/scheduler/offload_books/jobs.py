"""The connector notes each request's transfers, and asserts or raises if they are not as it expects."""

from functools import partial
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.code import names_used_by

_JOBS = "transfer_jobs"
Hit = tuple[int | None, bool]


def mend(target: Target, connector: str) -> None:
    def used_by(method: str) -> tuple[str, ...]:
        return names_used_by(getattr(target.get(connector), method, None))

    if _JOBS in used_by("update_state_after_alloc") and _JOBS not in used_by("get_num_new_matched_tokens"):
        target.after(f"{connector}.get_num_new_matched_tokens", _wait_for_its_stores)
    if "_stale_job_threshold" in used_by("update_connector_output"):  # so it can be reset
        target.around(f"{connector}.reset_cache", partial(_reset, _JOBS not in used_by("reset_cache")))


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
