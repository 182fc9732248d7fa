"""The engine core serves no metrics, so its counts travel as outputs of requests that do not exist."""

import importlib
import re
from collections import Counter

from vllm_overlay import Proceed, Target, attached
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat.front_end import OutputProcessor
from vllm_overlay_patches.compat.scheduler import ByClient, Output, Scheduler, put_output
from vllm_overlay_patches.seams import tally
from vllm_overlay_patches.seams.outputs import PROCESS
from vllm_overlay_patches.seams.scheduler import UPDATE

METRIC, RECOVERIES = "vllm:overlay_requests", "vllm:overlay_recoveries"
_PREFIX = "vllm-overlay count "
_COUNT = re.compile(rf"{_PREFIX}(?P<patch>\S+) (?P<outcome>\S+) (?P<events>[0-9]+)")


def register_counter(target: Target) -> None:
    target.get("unregister_vllm_metrics")  # which __init__ calls, for every metric that starts with vllm:
    target.after("PrometheusStatLogger.__init__", _register)


def send_from_engine_core(target: Target) -> None:
    UPDATE.after(target, "count", _send)


def receive_from_engine_core(target: Target) -> None:
    PROCESS.around(target, "count", _receive)


def _register(_: None) -> None:
    counter = importlib.import_module("prometheus_client").Counter
    tally.counter = counter(METRIC, "Requests that vllm-overlay refused or contained.", ["patch", "outcome"])
    tally.recoveries = counter(RECOVERIES, "Faults after which vllm-overlay replayed requests.", ["cause"])
    for cause in tally.CAUSES:
        tally.recoveries.labels(cause)
    for outcome, patches in tally.SERIES.items():
        for patch in patches:
            tally.counter.labels(patch, outcome)


@only_if("scheduler._overlay_unsent.events")
def _send(by_client: ByClient, scheduler: Scheduler) -> None:
    events = attached(scheduler, tally.Unsent).events
    for (patch, outcome), count in Counter(events.popleft() for _ in range(len(events))).items():
        put_output(by_client, next(iter(by_client), 0), f"{_PREFIX}{patch} {outcome} {count}")


def _receive(proceed: Proceed[object], _: OutputProcessor, engine_core_outputs: list[Output]) -> object:
    for output in reversed(engine_core_outputs):  # counts come after all tokens
        # A real request's output has tokens or an ending, whatever id its client chose.
        if tally.counter is None or output.new_token_ids:
            break
        if not output.finished and (count := _COUNT.fullmatch(output.request_id)):
            patch, outcome, events = count.groups()
            is_recovery = outcome in tally.CAUSES
            series = tally.recoveries.labels(outcome) if is_recovery else tally.counter.labels(patch, outcome)
            series.inc(int(events))
    return proceed()
