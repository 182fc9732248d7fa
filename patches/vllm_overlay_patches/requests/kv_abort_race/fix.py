"""The scheduler frees an aborted request's blocks when either transfer ends, though two may be pending."""

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.common import counters
from vllm_overlay_patches.compat.probes import scheduler as probes
from vllm_overlay_patches.compat.scheduler import Request, Scheduler

_SAVING, _TWO_PENDING = "_overlay_saving", "_overlay_two_transfers"


def wait_for_both_transfers(target: Target) -> None:
    probes.frees_after_either_transfer.require(target)
    target.after("Scheduler._connector_finished", _note_the_save)
    target.after("Scheduler._free_request", _note_both)
    target.around("Scheduler._free_blocks", _after_the_second)


def _note_the_save(answer: tuple[bool, object], _: Scheduler, request: Request) -> None:
    if answer[0]:
        setattr(request, _SAVING, True)


def _note_both(_: object, __: Scheduler, request: Request, delay_free_blocks: bool) -> None:
    if delay_free_blocks and hasattr(request, _SAVING):  # the delay that is asked for is a load's
        setattr(request, _TWO_PENDING, True)


def _after_the_second(proceed: Proceed[None], scheduler: Scheduler, request: Request) -> None:
    if not vars(request).pop(_TWO_PENDING, False):
        return proceed()
    counters.count("kv-abort-race", counters.CONTAINED, scheduler)
    # Some releases poll for the other only while the request is in this set.
    vars(scheduler).get("_kv_transfer_req_ids", set()).add(request.request_id)
