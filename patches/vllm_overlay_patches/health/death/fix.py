"""A process that is still able to logs why it dies. Otherwise its parent does."""

import os
from typing import Any

from vllm_overlay import Proceed, Target, describe, warning_instead
from vllm_overlay_patches.common import incidents
from vllm_overlay_patches.health import log, shared_files, stacks
from vllm_overlay_patches.health.death import children, exit_status, native
from vllm_overlay_patches.hook_points.processes import ENGINE_PROCESS, NEW_ENGINES, NEW_WORKER, WORKER_LOOP

_LONGEST_MESSAGE = 500
_TOLD = "_overlay_was_told"


def give_last_words(target: Target) -> None:
    ENGINE_PROCESS.around(target, _run_engine)
    for engine in ("EngineCoreProc", "DPEngineCoreProc"):
        target.around(f"{engine}.run_busy_loop", _run_loop, watch=False)
    # The first grammar may be what loads TVM.
    grammars = target.at("vllm.v1.structured_output.backend_xgrammar")
    grammars.after("XgrammarBackend.__post_init__", lambda _: native.keep_showing_stacks(), watch=False)


def look_after_engines(target: Target) -> None:
    NEW_ENGINES.after(target, _adopt_engines)
    target.at("vllm.v1.utils").before("shutdown", lambda procs, /: children.notice_deaths(procs))


def look_after_workers(target: Target) -> None:
    NEW_WORKER.after(target, lambda handle: children.adopt(handle.proc))
    target.before("WorkerProc.worker_main", native.show_stacks, watch=False)
    # The engine would only say that some worker has failed to start.
    target.around("WorkerProc.__init__", _explaining_a_failure)
    WORKER_LOOP.around(target, _run_workers_loop)
    ending = "MultiprocExecutor._ensure_worker_termination"
    target.before(ending, lambda procs, /: children.notice_deaths(procs), watch=False)


def _adopt_engines(_: None, manager: Any) -> None:
    children.adopt(*manager.processes)
    exit_status.repeat_the_cause_at_exit(manager.processes)


def _explaining_a_failure(proceed: Proceed[None]) -> None:
    try:
        proceed()
    except Exception as error:
        _tell(error, None)
        raise


def _run_engine(proceed: Proceed[None]) -> None:
    native.show_stacks()
    _explaining_a_failure(proceed)


def _run_loop(proceed: Proceed[None], engine: Any) -> None:
    """The cause is recorded here, because the API server kills this process once it hears of the error."""
    native.show_stacks_to_the_parent()
    try:
        proceed()
    except Exception as error:
        # A signal to the whole process group ends the workers first, which the loop takes for a fault.
        if getattr(getattr(engine, "shutdown_state", None), "name", "RUNNING") == "RUNNING":
            _tell(error, engine)
        setattr(error, _TOLD, True)
        raise


def _run_workers_loop(proceed: Proceed[None]) -> None:
    native.show_stacks_to_the_parent()
    stacks.answer_when_asked()
    try:
        proceed()
    except Exception as error:
        with warning_instead("a worker's death could not be explained"):
            if file := shared_files.accept(children.FINAL_ERROR):
                with file:
                    file.write(type(error).__name__.encode())  # this goes into a report, unlike its message
        raise


def _tell(error: Exception, engine: Any) -> None:
    if hasattr(error, _TOLD):
        return
    with warning_instead("the engine's death could not be explained"):
        workers = children.notice_deaths(children.adopted())
        if death := next((each for each in workers if each.is_violent), next(iter(workers), None)):
            words = death.words
            if not death.is_violent:
                incidents.report(incidents.Incident(incidents.DEATH, words, error, engine=engine))
        else:
            summary = f"{log.this_process()} died of {type(error).__name__}"
            words = f"{log.this_process()} died of {describe(error)[:_LONGEST_MESSAGE]}"
            silent = stacks.of_tree(os.getpid()) if isinstance(error, TimeoutError) else {}
            log.stacks(silent)
            incidents.report(incidents.Incident(incidents.DEATH, summary, error, silent, engine))
        children.leave_last_words(words)
