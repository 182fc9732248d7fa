"""The engine core serves no metrics, so its counts travel as outputs of requests that do not exist."""

import importlib
import re
from typing import Any

from vllm_overlay import Target
from vllm_overlay.target import Function
from vllm_overlay_patches.requests import tally

METRIC = "vllm:overlay_requests"
_PREFIX = "vllm-overlay count "
_COUNT = re.compile(rf"{_PREFIX}(?P<patch>\S+) (?P<outcome>\S+) (?P<events>[0-9]+)")


def register_counter(target: Target) -> None:
    def with_counter(stock_init: Function) -> Function:
        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            stock_init(self, *args, **kwargs)  # it first unregisters every metric that starts with vllm:
            tally.counter = importlib.import_module("prometheus_client").Counter(
                METRIC, "Requests that vllm-overlay refused or contained.", ["patch", "outcome"]
            )

        return __init__

    target.get("unregister_vllm_metrics")
    target.wrap("PrometheusStatLogger.__init__", with_counter, ["self"])


def send_from_engine_core(target: Target) -> None:
    output, outputs = target.get("EngineCoreOutput"), target.get("EngineCoreOutputs")

    def sending(stock_update: Function) -> Function:
        def update_from_output(self: Any, scheduler_output: Any, model_runner_output: Any) -> Any:
            by_client = stock_update(self, scheduler_output, model_runner_output)
            if tally.unsent:
                by_client.setdefault(next(iter(by_client), 0), outputs()).outputs.extend(
                    output(f"{_PREFIX}{patch} {outcome} {count}", [])
                    for (patch, outcome), count in tally.take_unsent().items()
                )
            return by_client

        return update_from_output

    target.wrap("Scheduler.update_from_output", sending, ["self", "scheduler_output", "model_runner_output"])
    target.watch_subclasses("Scheduler")


def receive_from_engine_core(target: Target) -> None:
    def receiving(stock_process: Function) -> Function:
        def process_outputs(self: Any, engine_core_outputs: list[Any], *args: Any, **kwargs: Any) -> Any:
            for output in reversed(engine_core_outputs):  # counts come last
                # A real request's output has tokens or an ending, whatever id its client chose.
                if tally.counter is None or output.new_token_ids or output.finished:
                    break
                if count := _COUNT.fullmatch(output.request_id):
                    tally.counter.labels(count["patch"], count["outcome"]).inc(int(count["events"]))
            return stock_process(self, engine_core_outputs, *args, **kwargs)

        return process_outputs

    target.wrap("OutputProcessor.process_outputs", receiving, ["self", "engine_core_outputs"])
