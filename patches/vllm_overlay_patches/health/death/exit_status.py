"""Makes a server whose engine has died log the cause last, and exit with a non-zero status."""

import atexit
import inspect
import sys
import traceback
from collections.abc import Awaitable, Sequence
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn
from weakref import WeakSet

from vllm_overlay import Proceed, Target, describe
from vllm_overlay_patches.common import incidents
from vllm_overlay_patches.health import log
from vllm_overlay_patches.health.death import children

STATUS = 1
_engines: WeakSet[BaseProcess] = WeakSet()


def fail_servers(target: Target) -> None:
    target.around("terminate_if_errored", _note_why_it_stops)
    target.around("serve_http", _serve)
    target.at("vllm.v1.engine.async_llm").before("AsyncLLM.shutdown", _note_request_to_stop, watch=False)
    outputs = target.at("vllm.v1.engine.output_processor")
    outputs.before("OutputProcessor.propagate_error", _note_error, watch=False)


def fail_headless_servers(target: Target) -> None:
    target.after("run_headless", _fail_if_one_died)  # asked to stop, it raises SystemExit instead


def repeat_the_cause_at_exit(engines: Sequence[BaseProcess]) -> None:
    """vLLM's last traceback only says to look above, and Kubernetes keeps just the log's last 2 kB."""
    _engines.update(engines)
    atexit.unregister(_repeat_the_cause)
    atexit.register(_repeat_the_cause)


def _repeat_the_cause() -> None:
    error = getattr(sys, "last_value", None)  # which is set once an uncaught exception has been printed
    if isinstance(error, Exception) and children.notice_deaths(list(_engines)) and children.latest:
        log.logger.error("vllm-overlay: the server has stopped, because %s", children.latest.words)


def _note_request_to_stop(front_end: Any) -> None:
    front_end._overlay_was_stopped = True


def _note_error(outputs: Any, error: Exception, /) -> None:
    outputs._overlay_error = error


def _note_why_it_stops(proceed: Proceed[None], server: Any, engine: Any) -> None:
    was_stopping = server.should_exit or hasattr(engine, "_overlay_was_stopped")
    proceed()
    if server.should_exit and not was_stopping:
        server._overlay_failed_engine = engine


async def _serve(proceed: Proceed[Awaitable[Any]], app: Any) -> Any:
    """vLLM awaits what this returns once it has ended its engines."""
    state = getattr(app, "state", None)  # vLLM deletes it as the server ends
    ending = await proceed()
    failed = getattr(getattr(state, "server", None), "_overlay_failed_engine", None)
    return _then_fail(ending, failed) if failed is not None and inspect.isawaitable(ending) else ending


async def _then_fail(ending: Awaitable[None], front_end: Any) -> None:
    await ending
    why = _cause(front_end)
    if _vllm_is_the_program():
        fail(why)
    log.logger.error("vllm-overlay: the server stops, because %s", why)


def _fail_if_one_died(_: None) -> None:
    if children.latest:
        fail(children.latest.words)


def fail(why: str) -> NoReturn:
    log.logger.error("vllm-overlay: the server stops with status %d, because %s", STATUS, why)
    raise SystemExit(STATUS)


def _cause(front_end: Any) -> str:
    resources = getattr(getattr(front_end, "engine_core", None), "resources", None)
    deaths = children.notice_deaths(getattr(getattr(resources, "engine_manager", None), "processes", ()))
    if violent := [each for each in deaths if each.is_violent]:
        return violent[0].words
    error = getattr(getattr(front_end, "output_processor", None), "_overlay_error", None)
    if error and type(error).__name__ != "EngineDeadError":
        summary = f"the output handler of {log.this_process()} died of "
        incidents.report(incidents.Incident(incidents.DEATH, summary + type(error).__name__, error))
        return summary + describe(error)
    if not deaths:
        return "an engine that another process started has died; the cause is in its own lines"
    words = f"{deaths[0].words}, though the server was not asked to stop"
    incidents.report(incidents.Incident(incidents.DEATH, words))
    return words


def _vllm_is_the_program() -> bool:
    """A program that runs vLLM's server in an event loop of its own is not ours to end."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    callers = (frame for frame in frames if not frame.f_code.co_flags & inspect.CO_COROUTINE)
    return any(getattr(frame.f_globals.get("__spec__"), "name", "").startswith("vllm.") for frame in callers)
