"""What the overlay adds to a scheduler step with 64 requests.

Two engines take their steps in turn. They share a process, since two processes differ by about a percent
even when they run the same code. Only vLLM's own calls are timed.
"""

import argparse
import cProfile
import gc
import itertools
import os
import pstats
import random
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.decoding import SERVERS, workloads
from benchmarks.paired import report
from tests.support import QUIET_AND_LOCAL
from tests.support.catalogue import PATCHES
from vllm_overlay import runtime
from vllm_overlay_patches import fakes

UNTIMED, STEPS = 12, 48
AT_ONCE = 5  # pairs, since switching the patches takes longer than a pair's steps
_CHANCE = random.Random(0)


def seconds_of_a_step(side) -> float:
    seconds = []

    def timed(function, *arguments):
        began = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - began)
        return result

    side.step(timed)
    return sum(seconds)


def check_whose_code_runs(side, overlay: bool) -> None:
    profile = cProfile.Profile()
    side.step(profile.runcall)
    files = {
        part
        for file, _, _ in pstats.Stats(profile).stats
        if "stand_ins" not in file
        for part in Path(file).parts
    }
    ours = {"vllm_overlay", "vllm_overlay_patches", "<vllm-overlay steps>"}
    if files.isdisjoint(ours) == overlay:
        raise RuntimeError(f"the overlay's code {'does not run' if overlay else 'runs on stock'}")


def new_sides(overlay: bool, make) -> list:
    os.environ["VLLM_OVERLAY"] = str(int(overlay))
    runtime.load_as_plugin()
    return [make(overlay) for _ in range(AT_ONCE)]


def new_pairs(control: bool, make) -> list[tuple]:
    gc.collect()
    return list(zip(new_sides(False, make), new_sides(not control, make), strict=True))


def measure(control: bool, pair: tuple) -> tuple[float, float]:
    """The seconds of stock's median step, and those times the median ratio of a step to its twin."""
    seconds = {side: [] for side in pair}
    for _ in range(UNTIMED + STEPS):
        for side in _CHANCE.sample(pair, 2):
            seconds[side].append(seconds_of_a_step(side))
    for side, overlay in zip(pair, (False, not control), strict=True):
        check_whose_code_runs(side, overlay)
    stock, overlay = (np.array(each[UNTIMED:]) for each in seconds.values())
    return np.median(stock), np.median(stock) * np.median(overlay / stock)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--drafts", type=int, nargs="+", default=[0, 3])
    parser.add_argument("--waiting", type=int, default=0, help="further requests, in the queue")
    parser.add_argument(
        "--servers", nargs="*", choices=SERVERS, help="these, or all, in place of grammars and drafts"
    )
    parser.add_argument("--control", action="store_true", help="both engines are stock's")
    families = {patch.family for patch in PATCHES.values()}
    parser.add_argument("--families", nargs="+", choices=families, default=families, help="the rest are off")
    options = parser.parse_args()
    os.environ["VLLM_OVERLAY_DISABLE"] = ",".join(families.difference(options.families))
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR")
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        fakes.prepare()
        gc.freeze()
        for label, make in workloads(options.servers, options.drafts, options.waiting).items():
            pairs = itertools.chain.from_iterable(new_pairs(options.control, make) for _ in itertools.count())
            measured = (measure(options.control, each) for each in itertools.islice(pairs, options.pairs))
            report(label, *zip(*measured, strict=True))


if __name__ == "__main__":
    main()
