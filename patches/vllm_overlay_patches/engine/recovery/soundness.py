"""Decides whether the engine may go on after a fault, and prepares the workers. If in doubt, it stops."""

from typing import Any

from vllm import envs

from vllm_overlay import describe
from vllm_overlay_patches.common import failures
from vllm_overlay_patches.compat.engine import Engine, take_futures
from vllm_overlay_patches.engine.recovery import coverage, ranks

_EXECUTORS = "vllm.v1.executor."
_FROM_A_WORKER = "Worker failed with error"


class Unsound(Exception):
    """The engine must stop, as on stock. The message says why."""


def reset_workers(engine: Engine, error: BaseException, is_journaled: bool) -> bool:
    """Returns whether the fault began in a worker."""
    _require_survivable(error)
    if not is_journaled:
        _require_no_lost_input(error)
    executor = engine.model_executor
    is_remote = coverage.class_name(executor) != coverage.IN_THIS_PROCESS
    is_workers = is_remote and _came_from_a_worker(error)
    futures = take_futures(engine)
    for future in () if is_remote else futures:  # other processes' replies are read by the next call
        try:
            future.result()
        except Exception as later:
            _require_survivable(later)
    # A healthy worker may be in a long step. But once one has failed, a silent rank is stuck in a collective.
    seconds = ranks.SECONDS_FOR_THE_OTHER_RANKS if is_workers else envs.VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS
    first, *others = (each.failure for each in _ask(executor, ranks.report, seconds))
    if any(other != first for other in others):
        raise Unsound("the ranks did not all fail at the same place")
    if is_workers and first is None:
        raise Unsound("a worker failed outside the model's step")
    _ask(executor, ranks.forget_requests, seconds)
    return first is not None


def _require_survivable(error: BaseException) -> None:
    if not failures.is_survivable(error):
        raise Unsound(f"{type(error).__name__} may have come from the device, the memory or a collective")


def _require_no_lost_input(error: BaseException) -> None:
    """Later releases handle client messages inside a step. A message that raised early was not journaled."""
    names = {frame.f_code.co_name for frame in failures.frames_inside_out(error)}
    if "_handle_client_request" in names:
        raise Unsound("a client's message was lost")


def _came_from_a_worker(error: BaseException) -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame in failures.frames_inside_out(error))
    if not any(module.startswith(_EXECUTORS) for module in modules):
        return False
    if not str(error).startswith(_FROM_A_WORKER):
        raise Unsound("a message to or from the workers may have been lost")
    return True


def _ask(executor: Any, question: object, seconds: float) -> list[ranks.Report]:
    try:
        reports: list[ranks.Report] = executor.collective_rpc(question, timeout=seconds)
    except Exception as error:
        raise Unsound(f"the workers do not all answer: {describe(error)}") from None
    for rank, report in enumerate(reports):
        if not isinstance(report, ranks.Report):
            raise Unsound(f"the replies of rank {rank} are out of step")
        if report.doubt:
            raise Unsound(f"rank {rank} cannot go on, since {report.doubt}")
    return reports
