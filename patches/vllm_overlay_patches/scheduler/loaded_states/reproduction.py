"""Loads a hybrid's state within a step, with each number of blocks to spare."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import HYBRID, Arrival, Load, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check, check_hybrid_load


def _load(steps: int | None) -> None:
    for length in range(64, 128, 16):
        older, load = Arrival("older", (Text(length),), max_tokens=9), Load(16, steps=steps)
        check_hybrid_load(
            Setup(HYBRID, spare_blocks=1, connector="fail"),
            older,
            2,
            Arrival("loader", (Text(32, topic=1),), load=load),
        )


CASES = Cases(SIMULATION, partial(check, Setup(HYBRID), Arrival("alone", (Text(32),))))
CASES.add("the cache is one block short", _load, None)
