"""What /metrics shows of restarts."""

from collections.abc import Collection
from typing import Any

from vllm_overlay_patches.health import metrics
from vllm_overlay_patches.health.restart import causes, safer
from vllm_overlay_patches.health.restart.engine_state import EngineState


def update(engines: Collection[EngineState]) -> None:
    restarting = metrics.gauge("vllm:overlay_engines_restarting", "Engines that are being restarted.")
    restarting.set(sum(not each.is_serving.is_set() for each in engines))
    meaning = "1 while an engine that kept dying runs with this safer setting."
    degraded = metrics.gauge("vllm:overlay_engine_degraded", meaning, "measure")
    for measure in safer.IN_WORDS:
        degraded.labels(measure).set(any(measure in each.notice.measures for each in engines))
    for cause in causes.ALL:
        _restarts().labels(cause)
    if any(each.notice.standby_changes for each in engines):
        standby_ready().set(all(each.notice.has_standby for each in engines))


def standby_ready() -> Any:
    return metrics.gauge("vllm:overlay_standby_ready", "1 while every engine has a standby that is ready.")


def count_restart(cause: str) -> None:
    _restarts().labels(cause).inc()


def _restarts() -> Any:
    return metrics.counter("vllm:overlay_restarts", "Times that an engine was restarted.", "cause")
