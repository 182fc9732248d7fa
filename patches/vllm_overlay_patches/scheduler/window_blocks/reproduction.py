"""Lets two requests outgrow their windows in a cache that cannot hold both."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import WINDOWED, Arrival, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check

_ARRIVALS = [
    Arrival(name, (Text(size, topic=1),), max_tokens=30) for name, size in (("one", 32), ("two", 58))
]

CASES = Cases(SIMULATION, partial(check, Setup(WINDOWED, budget=16), *_ARRIVALS))
CASES.add("the cache fills up", check, Setup(WINDOWED, spare_blocks=1, budget=16), *_ARRIVALS)
