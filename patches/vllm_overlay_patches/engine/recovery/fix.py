"""Gives each engine that can be recovered a supervisor, which hears of every arrival and abort."""

import importlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from vllm_overlay import Proceed, Target, warning_instead
from vllm_overlay.callbacks import arguments_of
from vllm_overlay_patches.common import replays
from vllm_overlay_patches.compat.engine import Engine
from vllm_overlay_patches.engine.recovery import hook_points, journal, rows
from vllm_overlay_patches.hook_points import admission
from vllm_overlay_patches.hook_points.scheduler import ADD_REQUEST


def supervise_engines(target: Target) -> None:
    target.after("EngineCore.__init__", _supervise)
    hook_points.STEP.around(target, lambda step, engine: engine.scheduler._overlay_supervisor.step(step))
    hook_points.POST_STEP.around(
        target, lambda go, engine: engine.scheduler._overlay_supervisor.post_step(go)
    )
    admission.ENGINE_CORE.after(target, _keep_arrival)
    scheduling = target.at("vllm.v1.core.sched.scheduler")
    scheduling.around("Scheduler.__init__", _keep_arguments)
    # Subclasses are not watched, because an engine with a custom scheduler gets no supervisor anyway.
    ADD_REQUEST.around(scheduling, _add, watch=False)
    scheduling.around("Scheduler.finish_requests", _finish, watch=False)
    target.at("vllm.v1.core.sched.output").after("NewRequestData.from_request", rows.send_along, watch=False)


def _supervise(_: None, engine: Engine) -> None:
    with warning_instead("this engine will stop after a fault, as on stock"):
        importlib.import_module(f"{__package__}.supervisor").supervise(engine)


def _keep_arguments(proceed: Proceed[None], scheduler: Any) -> None:
    args, kwargs = arguments_of(proceed)
    kind: Callable[..., object] = type(scheduler)
    scheduler._overlay_make_another = partial(kind, *args[1:], **kwargs)
    proceed()


def _keep_arrival(prepared: tuple[Any, int], engine: Engine, request: Any) -> tuple[Any, int]:
    for_scheduler, wave = prepared
    if progress := replays.take_progress(request):
        handover = importlib.import_module(f"{__package__}.handover")
        for_scheduler = handover.take_over(engine, request, for_scheduler, progress)
    # The scheduler appends later chunks of streaming input to the first chunk's lists, so those are copied.
    for_scheduler._overlay_arrival = journal.copy_of(request) if for_scheduler.resumable else request
    return for_scheduler, wave


def _add(proceed: Proceed[None], scheduler: Any, request: Any) -> None:
    if supervisor := vars(scheduler).get("_overlay_supervisor"):
        supervisor.add(proceed, request)
    else:
        proceed()
    if hasattr(request, "_overlay_already_sent"):
        request.events.clear()  # its queue time was reported with its first token


def _finish(
    proceed: Proceed[object], scheduler: Any, request_ids: str | Iterable[str] | None, finished_status: Any
) -> object:
    supervisor = vars(scheduler).get("_overlay_supervisor")
    # The supervisor learns of any other ending from the request's last output.
    if supervisor is None or finished_status.name != "FINISHED_ABORTED":
        return proceed()
    if request_ids is None:
        return supervisor.abort(proceed, None)
    names = [request_ids] if isinstance(request_ids, str) else list(request_ids)
    return supervisor.abort(partial(proceed, request_ids=names), names)
