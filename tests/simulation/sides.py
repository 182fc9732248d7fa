"""Plays the same histories on stock and patched."""

import contextlib
import multiprocessing
import os
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

from tests.simulation import trials
from vllm_overlay import runtime
from vllm_overlay_patches.fakes.simulation.history import Abort, Arrival, Pause, Reset

OTHER_STEPS = "stock gets it right, in other steps"
ON_PURPOSE = "stock gets it right by chance, and so in other steps"
_BATCH = 200


def _switch(**variables):
    os.environ.update(variables)
    runtime.load_as_plugin()


@contextlib.contextmanager
def two_sides(without=()):
    """This process is patched, but for engine-recovery. Yields an executor whose process is stock."""
    # Or vLLM salts each engine's block hashes, which order sets, and stock differs from itself.
    os.environ.setdefault("PYTHONHASHSEED", "0")
    _switch(VLLM_OVERLAY_DISABLE=",".join(["engine-recovery", *without]))
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("fork"), partial(_switch, VLLM_OVERLAY="0")
    ) as stock:
        yield stock


def _on_this_side(seed):
    return trials.outcome(*trials.history_here(seed))


def _without_rescues(events):
    """The history without what may happen to get stock past a fault."""
    upsets = [index for index, each in enumerate(events) if isinstance(each, Abort | Pause | Reset)]
    for at, first in enumerate(upsets):
        for left_out in (upsets[at:], [first]):
            yield [each for index, each in enumerate(events) if index not in left_out]
    yield from (events[:index] for index, each in enumerate(events) if index and isinstance(each, Arrival))
    yield [replace(each, stops=False) if isinstance(each, Arrival) else each for each in events]


def trouble(history, stock):
    def on_stock(*history):
        return stock.submit(trials.outcome, *history).result()

    if isinstance(ours := trials.outcome(*history), str):
        return trials.kind_of(ours)
    if isinstance(theirs := on_stock(*history), str) or theirs == ours:
        return None
    setup, events = history
    was_rescued = any(isinstance(on_stock(setup, each), str) for each in _without_rescues(events))
    return ON_PURPOSE if was_rescued or trials.is_repaired_in_doubt(*history) else OTHER_STEPS


def compare(seeds, stock):
    """How often stock has each kind of fault, and the seeds of each kind of trouble with the overlay."""
    on_stock, troubles = Counter(), defaultdict(list)
    for start in range(0, len(seeds), _BATCH):
        batch = seeds[start : start + _BATCH]
        stocks = stock.map(_on_this_side, batch, chunksize=_BATCH)
        for seed, ours, theirs in zip(batch, list(map(_on_this_side, batch)), stocks, strict=True):
            on_stock.update([trials.kind_of(theirs)] if isinstance(theirs, str) else [])
            is_suspect = isinstance(ours, str) or not (isinstance(theirs, str) or ours == theirs)
            if is_suspect and (kind := trouble(trials.history_here(seed), stock)):
                troubles[kind].append(seed)
    return on_stock, troubles


def show(seed, kind, stock):
    setup, events = trials.shrunk(*trials.history_here(seed), lambda *each: trouble(each, stock) == kind)
    print(f"seed {seed}: {trials.outcome(setup, events)}", *map(trials.shown, (setup, *events)), sep="\n    ")
