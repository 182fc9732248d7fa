"""What the overlay adds to a scheduler step with 64 requests, with and without a grammar.

Two engines take their steps in turn. They share a process, since two processes differ by about a percent
even when they run the same code. Only vLLM's own calls are timed.
"""

import argparse
import contextlib
import cProfile
import gc
import inspect
import itertools
import json
import os
import pstats
import random
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.paired import report
from tests.support import QUIET_AND_LOCAL
from tests.support.catalogue import PATCHES
from vllm_overlay import runtime
from vllm_overlay_patches import stand_ins

REQUESTS = 64
UNTIMED, STEPS = 12, 48
AT_ONCE = 5  # pairs, since switching the patches takes longer than a pair's steps
SCHEMA = {"type": "array", "items": {"type": "integer"}}
CALLS = ("schedule", "get_grammar_bitmask", "update_from_output", "update_draft_token_ids")
_CHANCE = random.Random(0)


class Side:
    """An engine that was made with the patches on, or off."""

    def __init__(self, overlay: bool, structured: bool, drafts: int, waiting: int) -> None:
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams

        from vllm_overlay_patches.stand_ins.engine import ScriptedEngine
        from vllm_overlay_patches.stand_ins.model import encode

        self.overlay, self.structured, self.drafts = overlay, structured, drafts
        self.engine = ScriptedEngine(drafts, batch_size=REQUESTS)
        script = encode(json.dumps(list(range(100))))
        grammar = StructuredOutputsParams(json=SCHEMA) if structured else None
        params = SamplingParams(structured_outputs=grammar, max_tokens=400)
        for each in [params] * REQUESTS + [SamplingParams()] * waiting:
            self.engine.add(each, script)
        self.calls = [getattr(self.engine.scheduler, name) for name in CALLS]

    def step(self, call) -> None:
        schedule, get_masks, update, update_drafts = self.calls
        plan = call(schedule)
        masks = call(get_masks, plan)
        call(update, plan, self.engine.sample(plan, masks))
        if self.drafts:
            call(update_drafts, self.engine.draft())
        served = masks.structured_output_request_ids if self.structured else plan.num_scheduled_tokens
        if len(served) != REQUESTS:
            raise RuntimeError("some requests finished early")

    def seconds_of_a_step(self) -> float:
        seconds = []

        def timed(function, *arguments):
            began = time.perf_counter()
            result = function(*arguments)
            seconds.append(time.perf_counter() - began)
            return result

        self.step(timed)
        return sum(seconds)

    def check_whose_code_runs(self) -> None:
        profile = cProfile.Profile()
        self.step(profile.runcall)
        files = {part for file, _, _ in pstats.Stats(profile).stats for part in Path(file).parts}
        ours = {"vllm_overlay", "vllm_overlay_patches", "<vllm-overlay steps>"}
        if files.isdisjoint(ours) == self.overlay:
            raise RuntimeError(f"the overlay's code {'does not run' if self.overlay else 'runs on stock'}")


def grammars_that_stay_stocks():
    """Those made meanwhile are of a copy of their class, which the patches will not reach."""
    from vllm.v1.structured_output import backend_xgrammar

    kind = backend_xgrammar.XgrammarGrammar
    members = {name: each for name, each in vars(kind).items() if not inspect.isgetsetdescriptor(each)}
    return mock.patch.object(backend_xgrammar, kind.__name__, type(kind.__name__, kind.__bases__, members))


def new_sides(overlay: bool, *setup) -> list[Side]:
    os.environ["VLLM_OVERLAY"] = str(int(overlay))
    runtime.load_as_plugin()
    with contextlib.nullcontext() if overlay else grammars_that_stay_stocks():
        return [Side(overlay, *setup) for _ in range(AT_ONCE)]


def new_pairs(control: bool, *setup) -> list[tuple[Side, Side]]:
    gc.collect()
    return list(zip(new_sides(False, *setup), new_sides(not control, *setup), strict=True))


def measure(pair: tuple[Side, Side]) -> tuple[float, float]:
    """The seconds of stock's median step, and those times the median ratio of a step to its twin."""
    seconds = {side: [] for side in pair}
    for _ in range(UNTIMED + STEPS):
        for side in _CHANCE.sample(pair, 2):
            seconds[side].append(side.seconds_of_a_step())
    for side in pair:
        side.check_whose_code_runs()
    stock, overlay = (np.array(each[UNTIMED:]) for each in seconds.values())
    return np.median(stock), np.median(stock) * np.median(overlay / stock)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--drafts", type=int, nargs="+", default=[0, 3])
    parser.add_argument("--waiting", type=int, default=0, help="further requests, in the queue")
    parser.add_argument("--control", action="store_true", help="both engines are stock's")
    families = {patch.family for patch in PATCHES.values()}
    parser.add_argument("--families", nargs="+", choices=families, default=families, help="the rest are off")
    options = parser.parse_args()
    os.environ["VLLM_OVERLAY_DISABLE"] = ",".join(families.difference(options.families))
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR")
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        stand_ins.prepare()
        gc.freeze()
        for structured, drafts in itertools.product((False, True), options.drafts):
            setup = options.control, structured, drafts, options.waiting
            pairs = itertools.chain.from_iterable(new_pairs(*setup) for _ in itertools.count())
            stock, overlay = zip(*map(measure, itertools.islice(pairs, options.pairs)), strict=True)
            report(f"{'JSON schema' if structured else 'plain'}, {drafts} draft tokens", stock, overlay)


if __name__ == "__main__":
    main()
