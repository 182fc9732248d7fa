"""Runs each grammar compilation in EngineCore as a job, which is cancelled when its request ends."""

from collections.abc import Hashable
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.grammar.isolation import helpers, jobs, threads
from vllm_overlay_patches.hook_points.grammar import CREATE_GRAMMAR, GRAMMAR_INIT, NEW_MANAGER
from vllm_overlay_patches.hook_points.processes import HANDSHAKE

_DIVERTED = ("xgrammar", "outlines")
is_an_engines_process = False


def note_the_engines_process(target: Target) -> None:
    def note(proceed: Proceed[object]) -> object:
        global is_an_engines_process
        is_an_engines_process = True
        return proceed()

    HANDSHAKE.around(target, note)


def compile_as_jobs(target: Target) -> None:
    NEW_MANAGER.after(target, _replace_the_pool)
    GRAMMAR_INIT.before(target, _start_helpers)
    CREATE_GRAMMAR.around(target, _as_a_job)


def _replace_the_pool(_: None, manager: Any) -> None:
    if is_an_engines_process and hasattr(manager, "executor"):
        manager.executor = threads.GrammarThreads(_grammar_of)
        helpers.start_in_a_server(manager.vllm_config)


def _grammar_of(request: Any, *_: object) -> Hashable:
    key: Hashable = request.structured_output_request.structured_output_key
    return key


def _start_helpers(_: object, request: Any) -> None:
    """The helper processes load their libraries while vLLM creates its backend."""
    if is_an_engines_process and request.structured_output_request and _is_diverted(request):
        helpers.start()


def _as_a_job(proceed: Proceed[object], _: object, /, request: Any) -> object:
    if not is_an_engines_process:
        return proceed()
    job = jobs.Job(request.is_finished)
    if _is_diverted(request):
        return job.run(proceed)
    # guidance does no more than it has done in the API server's check.
    with jobs.in_this_process.place(job, len(request.structured_output_request.structured_output_key[1])):
        return proceed()


def _is_diverted(request: Any) -> bool:
    return request.sampling_params.structured_outputs._backend in _DIVERTED
