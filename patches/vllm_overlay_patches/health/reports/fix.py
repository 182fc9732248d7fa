"""Gathers what a crash report will need, while the server is still healthy."""

import importlib
from collections.abc import Sequence
from multiprocessing.process import BaseProcess
from typing import Any

from vllm_overlay import Target, patch_statuses, warning_instead
from vllm_overlay_patches.common import incidents
from vllm_overlay_patches.health import history, shared_files
from vllm_overlay_patches.hook_points.processes import NEW_ENGINES

_latest_settings: dict[str, object] = {}
"""The settings of the engine that this process started last."""


def report_for_engines(target: Target) -> None:
    target.before("EngineCore.__init__", _note_settings)
    history.keep(target)
    incidents.writer = _write


def keep_engines_history(target: Target) -> None:
    NEW_ENGINES.after(target, lambda _, manager, vllm_config: prepare_for(manager.processes, vllm_config))


def _note_settings(_: object, vllm_config: Any) -> None:
    global _latest_settings
    with warning_instead("a report will lack the engine's settings"):
        _latest_settings = importlib.import_module(f"{__package__}.setup").settings(vllm_config)


def prepare_for(engines: Sequence[BaseProcess], vllm_config: Any) -> None:
    """Call this in the parent of new engine processes, which reports a death that they cannot."""
    _note_settings(None, vllm_config)
    with warning_instead("the report of a killed engine will lack its last steps"):
        for process in engines:
            shared_files.offer(process, history.PURPOSE)


def _write(incident: incidents.Incident) -> None:
    if any(each.name == "crash-reports" and each.state == "applied" for each in patch_statuses()):
        contents, saving = (
            importlib.import_module(f"{__package__}.{each}") for each in ("contents", "saving")
        )
        saving.save(incident.kind, contents.of(incident, _latest_settings))
