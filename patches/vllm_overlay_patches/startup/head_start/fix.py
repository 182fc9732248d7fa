"""Starts EngineCore's process along with `vllm serve`, and hands it over when vLLM spawns an engine."""

import importlib
import itertools
import os
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from multiprocessing import util
from typing import Any

from vllm_overlay import Function, Proceed, Target, noting, patch_statuses, warn_once, warning_instead
from vllm_overlay_patches.compat.imports import modules_imported_by
from vllm_overlay_patches.compat.probes import startup as probes
from vllm_overlay_patches.hook_points.processes import NEW_ENGINES
from vllm_overlay_patches.startup.head_start import collector
from vllm_overlay_patches.startup.head_start.inspection import runs_the_command

_COMMANDS = "vllm.entrypoints.cli"
_ENGINE_IMPORTS = (f"{_COMMANDS}.main", "vllm.v1.engine.core")
"""These are all that a spawned engine imports before it runs any code, in the same order."""
_METHOD = "VLLM_WORKER_MULTIPROC_METHOD"
_STARTS_NO_ENGINE = ("-h", "--help", "--omni")

_waiting: list[Any] = []
"""The prestarted engine process. There is at most one, since a process runs one `vllm serve`."""
_launching: ContextVar[bool] = ContextVar("launching", default=False)


def start_with_the_command(target: Target) -> None:
    probes.starts_the_engine_late.require(target)
    main = target.find("main")
    target.around("main", lambda proceed: _serve(proceed, main))


def dismiss_without_a_local_engine(target: Target) -> None:
    target.before("ServeSubcommand.cmd", _check_arguments, watch=False)


def hand_over_to_the_engine(target: Target) -> None:
    NEW_ENGINES.around(target, _launch)
    target.at(util.__name__).around("spawnv_passfds", _spawn)


def _serve(proceed: Proceed[object], main: Function) -> object:
    if sys.argv[1:2] != ["serve"] or any(each.partition("=")[0] in _STARTS_NO_ENGINE for each in sys.argv):
        return proceed()
    try:
        if _is_worth_it():
            with warning_instead("the engine cannot be started early, so it starts as on stock"):
                processes = importlib.import_module(f"{__package__}.early_process")
                _waiting.append(processes.EarlyProcess(_ENGINE_IMPORTS))
        with collector.paused():
            for module in _first_imports(main):
                importlib.import_module(module)
        if any(each.name == "head-start" and each.broken for each in patch_statuses()):
            _dismiss()  # those imports showed that nothing will hand over to it
        return proceed()
    finally:
        _dismiss()


def _is_worth_it() -> bool:
    # A spawned process first runs the main script.
    return (
        runs_the_command()
        and os.environ.get(_METHOD, "spawn") == "spawn"
        and len(os.sched_getaffinity(0)) > 1
    )


def _first_imports(main: Function) -> list[str]:
    """Returns the subcommand modules, which `main` begins by importing."""
    return list(itertools.takewhile(lambda name: name.startswith(f"{_COMMANDS}."), modules_imported_by(main)))


def _check_arguments(args: object) -> None:
    flag = vars(args).get
    if flag("data_parallel_backend") == "ray" or flag("data_parallel_size_local") == 0 or flag("node_rank"):
        _dismiss()


def _launch(proceed: Proceed[None]) -> None:
    try:
        noting(_launching, True, proceed)
    finally:
        _dismiss()


def _spawn(
    proceed: Proceed[int], path: object, args: Sequence[str | bytes], passfds: Sequence[int], /
) -> int:
    if _waiting and _launching.get() and args[-1] == "--multiprocessing-fork":
        try:
            _waiting[0].take_over(args, passfds)
            return int(_waiting.pop().pid)
        except Exception as reason:
            _dismiss()
            warn_once(
                f"the engine starts anew, as on stock, since its prestarted engine does not fit: {reason}"
            )
    return proceed()


def _dismiss() -> None:
    while _waiting:
        _waiting.pop().dismiss()
