"""Counts an event where the scheduler runs, and looks for it among the API server's metrics."""

from prometheus_client import REGISTRY
from vllm.sampling_params import SamplingParams
from vllm.v1.metrics.loggers import PrometheusStatLogger

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.common import counters
from vllm_overlay_patches.fakes import SCRIPTED_MODEL, front_end
from vllm_overlay_patches.fakes.engine import ScriptedEngine


def _an_event_in_the_engine_core() -> None:
    engine = ScriptedEngine()
    counters.count("example", counters.CONTAINED, engine.scheduler)
    engine.generate(SamplingParams(max_tokens=1), [])
    PrometheusStatLogger(engine.scheduler.vllm_config)
    front_end.output_processor(engine).process_outputs(engine.outputs)
    labels = {"patch": "example", "outcome": counters.CONTAINED}
    if REGISTRY.get_sample_value("vllm:overlay_requests_total", labels) != 1:
        raise Fault("/metrics does not show it")


def _stock_metrics_are_served() -> None:
    PrometheusStatLogger(ScriptedEngine().scheduler.vllm_config)
    if "vllm:num_requests_running" not in {metric.name for metric in REGISTRY.collect()}:
        raise Fault("vLLM's own metrics are missing")


CASES = Cases(SCRIPTED_MODEL, _stock_metrics_are_served)
CASES.add("an event in the engine core", _an_event_in_the_engine_core)
