"""The scheduler frees an aborted request's blocks when either transfer ends, though two may be pending."""

import inspect
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.target import Function
from vllm_overlay_patches.requests import tally

_SAVING, _TWO_PENDING = "_overlay_saving", "_overlay_two_transfers"


def wait_for_both_transfers(target: Target) -> None:
    if list(inspect.signature(target.get("Scheduler._free_request")).parameters) == ["self", "request"]:
        raise NotNeeded("this release never waits for an aborted request's load, so it cannot free twice")
    target.wrap("Scheduler._connector_finished", _noting_the_save, ["self", "request"])
    target.wrap("Scheduler._free_request", _noting_both, ["self", "request", "delay_free_blocks"])
    target.wrap("Scheduler._free_blocks", _after_the_second, ["self", "request"])
    target.watch_subclasses("Scheduler")


def _noting_the_save(stock_finished: Function) -> Function:
    def _connector_finished(self: Any, request: Any) -> Any:
        result = stock_finished(self, request)
        if result[0]:
            setattr(request, _SAVING, True)
        return result

    return _connector_finished


def _noting_both(stock_free: Function) -> Function:
    def _free_request(self: Any, request: Any, delay_free_blocks: bool = False, **kwargs: Any) -> Any:
        result = stock_free(self, request, delay_free_blocks, **kwargs)
        if delay_free_blocks and hasattr(request, _SAVING):  # the delay that is asked for is a load's
            setattr(request, _TWO_PENDING, True)
        return result

    return _free_request


def _after_the_second(stock_free: Function) -> Function:
    def _free_blocks(self: Any, request: Any, *args: Any, **kwargs: Any) -> None:
        if not vars(request).pop(_TWO_PENDING, False):
            stock_free(self, request, *args, **kwargs)
            return
        tally.count("kv-abort-race", tally.CONTAINED)
        if hasattr(self, "_kv_transfer_req_ids"):  # keeps the engine polling for the other
            self._kv_transfer_req_ids.add(request.request_id)

    return _free_blocks
