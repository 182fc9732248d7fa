"""The offloading connector tracks each request's transfer jobs, and asserts if they are not as it expects."""

from functools import partial
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Request
from vllm_overlay_patches.scheduler.offload_books.fix import CONNECTOR

Hit = tuple[int | None, bool]


def load_after_saving(target: Target) -> None:
    probes.loads_while_storing.require(target)
    target.after(f"{CONNECTOR}.get_num_new_matched_tokens", _wait_for_its_stores)


def reset_cleanly(target: Target) -> None:
    probes.asserts_on_a_second_reset.require(target)
    target.around(
        f"{CONNECTOR}.reset_cache",
        partial(_reset, probes.keeps_transfer_jobs_after_a_reset.is_faulty(target)),
    )


def _wait_for_its_stores(hit: Hit, connector: Any, request: Request) -> Hit:
    """A request that was just preempted may still be storing, and cannot load meanwhile."""
    return (None, False) if hit[0] and connector._req_status[request.request_id].transfer_jobs else hit


def _reset(leaves_jobs: bool, proceed: Proceed[object], connector: Any) -> object:
    # These jobs are from an earlier reset, if no step has told the workers of them yet.
    unsent, connector._current_batch_jobs_to_flush = connector._current_batch_jobs_to_flush, set()
    try:
        result = proceed()
    finally:
        connector._current_batch_jobs_to_flush |= unsent
    for name, req_status in list(connector._req_status.items()) if leaves_jobs else ():
        req_status.transfer_jobs.clear()  # vLLM will not hear of their end
        if req_status.req.is_finished():
            del connector._req_status[name]
    return result
