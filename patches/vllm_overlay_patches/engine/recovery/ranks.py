"""Runs in each worker: records how its steps fail, and empties its model runner for a replay.

The engine calls these through `collective_rpc`. They never raise, since that would leave replies unread.
"""

import importlib
import os
import sys
import threading
import traceback
from typing import Any, NamedTuple

import torch

from vllm_overlay import Proceed, Target, attached, describe, patch_statuses
from vllm_overlay_patches.common import failures
from vllm_overlay_patches.compat.runners import V1_MODULE, V2_MODULE
from vllm_overlay_patches.engine.recovery import coverage, hook_points, log

SECONDS_FOR_THE_OTHER_RANKS = 30
_SECONDS_AFTER_A_FATAL_ERROR = 5
_STEP_METHODS = ("execute_model", "sample_tokens", "_update_states", "add_requests", "finish_requests")
# These move requests in and out of the persistent batch, which cannot be rebuilt under CUDA graphs.
_BOOKKEEPING = {
    "_update_states",
    "add_requests",
    "finish_requests",
    "update_requests",
    "update_pp_decode_requests",
    "apply_staged_writes",
}
_HALF_DONE = {
    "vllm.distributed": "a collective",
    "torch.distributed": "a collective",
    "vllm.lora.worker_manager": "loading an adapter",
    "vllm.lora.model_manager": "loading an adapter",
}


class Failure(NamedTuple):
    call: int
    """The number of the call that failed, counted from the last recovery."""
    kind: str
    places: list[tuple[str, int]]


class Report(NamedTuple):
    failure: Failure | None = None
    doubt: str | None = None
    """The reason why this worker cannot go on, if there is one."""


class _Calls:
    def __init__(self) -> None:
        self.count = 0
        self.failure: Failure | None = None
        self.doubt: str | None = None
        self.exit_timer: threading.Timer | None = None

    def make(self, proceed: Proceed[object], wrapper: Any, begins_a_step: bool) -> object:
        """A step that was queued behind a failed one must not use its leftovers, or start a collective.

        After a fatal error, the rest of that step runs as on stock, so that the engine logs the real error.
        """
        if self.failure and (begins_a_step or not self.doubt):
            raise RuntimeError(f"an earlier step has failed with {self.failure.kind}")
        self.count += 1
        try:
            return proceed()
        except BaseException as error:
            frames = traceback.walk_tb(error.__traceback__)
            places = [(frame.f_code.co_filename, line) for frame, line in frames]
            self.failure = self.failure or Failure(self.count, type(error).__name__, places)
            self.doubt = self.doubt or _doubt(error)
            if wrapper.vllm_config.parallel_config.world_size > 1 and not self.exit_timer:
                self._exit_unless_asked()
            raise

    def _exit_unless_asked(self) -> None:
        """vLLM reads one rank's reply. It notices another rank's failure only if that rank exits."""

        def exit_() -> None:
            log.logger.error("vllm-overlay: this worker exits, since the engine has not heard of its error")
            os._exit(1)

        seconds = _SECONDS_AFTER_A_FATAL_ERROR if self.doubt else SECONDS_FOR_THE_OTHER_RANKS
        self.exit_timer = threading.Timer(seconds, exit_)
        self.exit_timer.daemon = True
        self.exit_timer.start()


def follow_worker_calls(target: Target) -> None:
    hook_points.EXECUTE_MODEL.around(target, _execute_model)
    hook_points.SAMPLE_TOKENS.around(target, _sample_tokens)


def _execute_model(proceed: Proceed[object], wrapper: Any) -> object:
    return attached(wrapper, _Calls).make(proceed, wrapper, begins_a_step=True)


def _sample_tokens(proceed: Proceed[object], wrapper: Any) -> object:
    return attached(wrapper, _Calls).make(proceed, wrapper, begins_a_step=False)


def unsupported_runner(wrapper: Any) -> str | None:
    if not any(each.name == "engine-recovery" and each.state == "applied" for each in patch_statuses()):
        return "a worker in which the patch is not applied"
    runner = getattr(wrapper.worker, "model_runner", None)
    if hasattr(runner, "overlay_forget_requests") or _is_vllms(runner, V1_MODULE):
        return None
    if _is_vllms(runner, V2_MODULE) and coverage.is_validated_release(coverage.V2_RUNNER):
        return None
    return coverage.class_name(runner)


def watch(wrapper: Any) -> None:
    hook_points.EXECUTE_MODEL.attach(wrapper)
    hook_points.SAMPLE_TOKENS.attach(wrapper)


def accept_replays(wrapper: Any) -> None:
    if _is_vllms(wrapper.worker.model_runner, V1_MODULE):
        hook_points.UPDATE_STATES.attach(wrapper.worker.model_runner)


def report(wrapper: Any) -> Report:
    """Returns only once the device has finished all its work, including collectives."""
    calls = attached(wrapper, _Calls)
    if calls.exit_timer:
        calls.exit_timer.cancel()
        calls.exit_timer = None
    try:
        if (device := wrapper.worker.model_runner.device).type != "cpu":
            torch.get_device_module(device).synchronize(device)
        if torch.ones(2, device=device).sum().item() != 2:
            raise ArithmeticError("1 + 1 is not 2")
    except Exception as error:
        return Report(calls.failure, f"its device does not answer: {describe(error)}")
    return Report(calls.failure, calls.doubt)


def forget_requests(wrapper: Any) -> Report:
    try:
        _empty(wrapper.worker, wrapper.worker.model_runner)
    except Exception as error:
        return Report(doubt=f"its runner could not be emptied: {describe(error)}")
    calls = attached(wrapper, _Calls)
    calls.count, calls.failure = 0, None
    return Report()


def _empty(worker: Any, runner: Any) -> None:
    if hasattr(runner, "overlay_forget_requests"):
        runner.overlay_forget_requests()
        return
    runner.execute_model_state = None  # a forward pass that will not be sampled
    scheduler_output = importlib.import_module("vllm.v1.core.sched.output").SchedulerOutput.make_empty()
    scheduler_output.finished_req_ids = _requests_in(runner)
    worker.execute_model(scheduler_output)
    runner.reset_encoder_cache()
    if left := _requests_in(runner):
        raise RuntimeError(f"{len(left)} requests are left")


def _requests_in(runner: Any) -> set[str]:
    if hasattr(runner, "req_states"):
        return set(runner.req_states.req_id_to_index)
    return {*runner.requests, *runner.input_batch.req_id_to_index}


def _is_vllms(runner: object, module: str) -> bool:
    """A platform's subclass counts as vLLM's runner, unless it overrides a method of the step."""
    base = getattr(sys.modules.get(module), "GPUModelRunner", None)
    if base is None or not isinstance(runner, base):
        return False
    own = type(runner).__mro__[: type(runner).__mro__.index(base)]
    return not any(method in vars(each) for each in own for method in _STEP_METHODS)


def _doubt(error: BaseException) -> str | None:
    if not failures.is_survivable(error):
        return f"{type(error).__name__} may have come from its device, its memory or a collective"
    for frame in failures.frames_inside_out(error):
        if frame.f_code.co_name in _BOOKKEEPING:
            return "its runner's batch is half written"
        for package, work in _HALF_DONE.items():
            if frame.f_globals.get("__name__", "").startswith(package):
                return f"it failed in {work}"
    return _doubt(error.__cause__) if error.__cause__ else None
