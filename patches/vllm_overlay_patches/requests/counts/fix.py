"""EngineCore serves no metrics, so its counts travel as outputs for request ids that do not exist."""

import importlib
import re
from collections import Counter

from vllm_overlay import Proceed, State, Target, attached, patch_statuses
from vllm_overlay_patches.common import counters, refusals
from vllm_overlay_patches.compat.front_end import Output, OutputProcessor
from vllm_overlay_patches.compat.scheduler import ByClient, Scheduler, put_output
from vllm_overlay_patches.hook_points.outputs import PROCESS_OUTPUTS
from vllm_overlay_patches.hook_points.scheduler import UPDATE_FROM_OUTPUT

METRIC, RECOVERIES = "vllm:overlay_requests", "vllm:overlay_recoveries"
_PREFIX = "vllm-overlay count "
_COUNT = re.compile(rf"{_PREFIX}(?P<patch>\S+) (?P<outcome>\S+) (?P<events>[0-9]+)")


def register_counter(target: Target) -> None:
    target.get("unregister_vllm_metrics")  # which __init__ calls, for every metric that starts with vllm:
    target.after("PrometheusStatLogger.__init__", _register)


def send_from_engine_core(target: Target) -> None:
    UPDATE_FROM_OUTPUT.after(target, _send)


def receive_from_engine_core(target: Target) -> None:
    PROCESS_OUTPUTS.around(target, _receive)


def _register(_: None) -> None:
    counter = importlib.import_module("prometheus_client").Counter
    counters.counter = counter(
        METRIC, "Requests that vllm-overlay refused or contained.", ["patch", "outcome"]
    )
    counters.recoveries = counter(RECOVERIES, "Faults after which vllm-overlay replayed requests.", ["cause"])
    for cause in counters.CAUSES:
        counters.recoveries.labels(cause)
    # Each patch's series start at zero, so that `increase()` sees its first event.
    outcomes = [counters.OBSERVED] if refusals.are_only_observed() else [counters.REFUSED, counters.CONTAINED]
    for status in patch_statuses():
        for outcome in outcomes if status.state is not State.NOT_NEEDED else ():
            counters.counter.labels(status.name, outcome)


def _send(by_client: ByClient, scheduler: Scheduler) -> None:
    if not (events := attached(scheduler, counters.Unsent).events):
        return
    for (patch, outcome), count in Counter(events.popleft() for _ in range(len(events))).items():
        put_output(by_client, next(iter(by_client), 0), f"{_PREFIX}{patch} {outcome} {count}")


def _receive(proceed: Proceed[object], _: OutputProcessor, engine_core_outputs: list[Output]) -> object:
    for output in reversed(engine_core_outputs):  # counts come after all tokens
        # A real request's output has tokens or an ending, whatever id its client chose.
        if counters.counter is None or output.new_token_ids:
            break
        if not output.finished and (count := _COUNT.fullmatch(output.request_id)):
            patch, outcome, events = count.groups()
            is_recovery = outcome in counters.CAUSES
            series = (
                counters.recoveries.labels(outcome)
                if is_recovery
                else counters.counter.labels(patch, outcome)
            )
            series.inc(int(events))
    return proceed()
