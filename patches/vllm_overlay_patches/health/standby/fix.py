"""Connects the keeper, the engines and their workers. Each part is imported only where it runs."""

import importlib
from typing import Any

from vllm_overlay import Proceed, Target, noting
from vllm_overlay_patches.health.restart import hook_points, standbys
from vllm_overlay_patches.health.standby import in_engine, in_worker
from vllm_overlay_patches.hook_points.processes import ENGINE_PROCESS, OUTPUT_HANDLER


def keep_a_standby(target: Target) -> None:
    ENGINE_PROCESS.around(target, _run_keeper)
    target.around("EngineCore.__init__", in_engine.start)
    hook_points.CLIENT_REQUEST.around(target, in_engine.handle)


def publish_readiness(target: Target) -> None:
    OUTPUT_HANDLER.after(target, _publish)


def share_gpu_memory(target: Target) -> None:
    in_worker.wrap_the_worker(target)


def _run_keeper(proceed: Proceed[None]) -> None:
    noting(standbys.kind, importlib.import_module(f"{__package__}.in_keeper").Standby, proceed)


def _publish(_: None, front_end: Any) -> None:
    """The series starts at 0, so that the alert also fires where no standby is ever started."""
    if not hasattr(front_end, "_overlay_publishes_standby"):
        front_end._overlay_publishes_standby = True
        importlib.import_module("vllm_overlay_patches.health.restart.published").standby_ready()
