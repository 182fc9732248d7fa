"""What the overlay adds to a scheduler step in which 64 requests decode. Only vLLM's calls are timed."""

import argparse
import gc
import importlib
import itertools
import json
import os
import statistics
import tempfile
import time
from functools import partial

from benchmarks.paired import compare, in_fork
from tests.support import QUIET_AND_LOCAL
from vllm_overlay import runtime
from vllm_overlay_patches import fakes
from vllm_overlay_patches.compat.queues import hybrids_take_loads
from vllm_overlay_patches.fakes.simulation.history import (
    HYBRID,
    OFFLOADING,
    WINDOWED,
    Arrival,
    Image,
    Setup,
    Text,
)

REQUESTS, UNTIMED_STEPS, TIMED_STEPS = 64, 12, 48
SCHEMA = {"type": "array", "items": {"type": "integer"}}
CALLS = ("schedule", "get_grammar_bitmask", "update_from_output", "update_draft_token_ids")
SERVERS = {
    "hybrid": {"layers": HYBRID},
    "images": {"encoder_room": 65},
    "adapters": {"adapters": 2},
    "window-drafts": {"layers": WINDOWED, "drafts": 1, "reads_ahead": True},
    "offloading": {"connector": OFFLOADING},
    "hybrid-offloading": {"layers": HYBRID, "connector": OFFLOADING},
}
"""In these configurations a patch wraps something that vLLM does for each request."""


def workloads(waiting: int) -> dict:
    """Returns, by label, a function that makes an engine."""
    scripted = {
        f"{'JSON schema' if structured else 'plain'}, {drafts} draft tokens": partial(
            Scripted, structured, drafts, waiting
        )
        for structured, drafts in itertools.product((False, True), (0, 3))
    }
    known = [each for each in SERVERS if each != "hybrid-offloading" or hybrids_take_loads()]
    return scripted | {each: partial(Simulated, each, waiting) for each in known}


class Scripted:
    def __init__(self, structured: bool, drafts: int, waiting: int) -> None:
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams

        from vllm_overlay_patches.fakes.engine import ScriptedEngine
        from vllm_overlay_patches.fakes.model import encode

        self.structured, self.drafts = structured, drafts
        script = encode(json.dumps(list(range(100))))
        grammar = StructuredOutputsParams(json=SCHEMA) if structured else None
        params = SamplingParams(structured_outputs=grammar, max_tokens=400)
        self.engine = ScriptedEngine(drafts, batch_size=REQUESTS)
        for each in [params] * REQUESTS + [SamplingParams()] * waiting:
            self.engine.add(each, script)
        self.calls = [getattr(self.engine.scheduler, name) for name in CALLS]

    def step(self, call) -> None:
        schedule, get_masks, update, update_drafts = self.calls
        scheduler_output = call(schedule)
        masks = call(get_masks, scheduler_output)
        call(update, scheduler_output, self.engine.sample(scheduler_output, masks))
        if self.drafts:
            call(update_drafts, self.engine.draft())
        _check(
            masks.structured_output_request_ids if self.structured else scheduler_output.num_scheduled_tokens
        )


class Simulated:
    """With asynchronous scheduling, as vLLM has by default: a step is scheduled before the last is read."""

    def __init__(self, server: str, waiting: int) -> None:
        from vllm_overlay_patches.fakes.simulation.playing import Run

        setup = Setup(
            spare_blocks=40 * REQUESTS,
            budget=1024,
            max_num_seqs=REQUESTS,
            async_scheduling=True,
            **SERVERS[server],
        )
        run = Run(setup)
        prompt = (*[Image(3, "a")] * (server == "images"), Text(2))
        for index in range(REQUESTS + waiting):
            run.take(Arrival(f"r{index}", prompt, max_tokens=120, adapter=setup.adapters and 1 + index % 2))
        scheduler, self.executor = run.core.scheduler, run.core.model_executor
        self.calls = [getattr(scheduler, name) for name in CALLS]
        scheduler_output = scheduler.schedule()
        self.unread = scheduler_output, self.executor.execute_model(scheduler_output)

    def step(self, call) -> None:
        schedule, get_masks, update, _ = self.calls
        scheduler_output = call(schedule)
        call(get_masks, scheduler_output)
        call(update, *self.unread)
        self.unread = scheduler_output, self.executor.execute_model(scheduler_output)
        _check(scheduler_output.num_scheduled_tokens)


def _check(served) -> None:
    if len(served) != REQUESTS:
        raise RuntimeError("some requests finished early")


def median_step(make_engine, overlay: bool) -> float:
    def timed(function, *arguments):
        began = time.perf_counter()
        result = function(*arguments)
        steps[-1] += time.perf_counter() - began
        return result

    os.environ["VLLM_OVERLAY"] = str(int(overlay))
    runtime.load_as_plugin()
    engine, steps = make_engine(), []
    if ("vllm_overlay" in engine.calls[0].__code__.co_filename) != overlay:
        raise RuntimeError("the patches did not follow the switch")
    for _ in range(UNTIMED_STEPS + TIMED_STEPS):
        steps.append(0.0)
        engine.step(timed)
    return statistics.median(steps[UNTIMED_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=15)
    parser.add_argument("--waiting", type=int, default=0, help="further requests, in the queue")
    options = parser.parse_args()
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR")
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        fakes.prepare()
        importlib.import_module("vllm_overlay_patches.fakes.simulation.playing")
        gc.freeze()
        for label, make_engine in workloads(options.waiting).items():
            compare(label, partial(in_fork, median_step, make_engine), options.pairs)


if __name__ == "__main__":
    main()
