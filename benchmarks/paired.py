"""Measures stock and overlay in turn, so that a drifting machine slows both alike."""

import multiprocessing
import statistics
from collections.abc import Callable

import numpy as np

from vllm_overlay.proof.forking import run_forked


def in_fork(function, *arguments):
    result = multiprocessing.SimpleQueue()
    if ending := run_forked(lambda: result.put(function(*arguments))):
        raise RuntimeError(ending)
    return result.get()


def compare(label: str, measure: Callable[[bool], float], pairs: int) -> None:
    """`measure(overlay)` returns seconds. Prints the median over pairs, with a 95% bootstrap interval."""
    measure(False), measure(True)  # fills the caches
    stock, overlay = [], []
    for pair in range(pairs):
        for with_overlay in (False, True) if pair % 2 else (True, False):
            (overlay if with_overlay else stock).append(measure(with_overlay))
    report(label, stock, overlay)


def report(label: str, stock: list[float], overlay: list[float]) -> None:
    print(f"{label}: {summary(stock, overlay)}", flush=True)


def summary(stock: list[float], overlay: list[float]) -> str:
    ratios, pairs = np.divide(overlay, stock), len(stock)
    resampled = np.median(np.random.default_rng(0).choice(ratios, (2000, pairs)), axis=1)
    low, high = np.percentile(resampled, (2.5, 97.5))
    return (
        f"stock {statistics.median(stock) * 1e3:.2f} ms, "
        f"overlay {np.median(np.subtract(overlay, stock)) * 1e3:+.3f} ms, "
        f"ratio {np.median(ratios):.3f} ({low:.3f} to {high:.3f}), {pairs} pairs"
    )
