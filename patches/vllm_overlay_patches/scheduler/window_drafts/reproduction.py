"""Lets a second request take the block that a drafting one has just given up."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import WINDOWED, Arrival, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check

_ARRIVALS = [
    Arrival(name, (Text(size, topic),), max_tokens=60)
    for name, size, topic in (("one", 40, 1), ("two", 44, 0))
]

CASES = Cases(SIMULATION, partial(check, Setup(WINDOWED, async_scheduling=True, drafts=3), _ARRIVALS[1]))
CASES.add(
    "the cache is full",
    check,
    Setup(WINDOWED, async_scheduling=True, drafts=3, spare_blocks=0, caching=False),
    *_ARRIVALS,
)
