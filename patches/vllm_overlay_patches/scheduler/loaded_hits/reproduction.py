"""Loads the rest of a prompt whose start is among the next blocks to be evicted."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.stand_ins import SIMULATION
from vllm_overlay_patches.stand_ins.simulation.history import WINDOWED, Arrival, Load, Setup, Text
from vllm_overlay_patches.stand_ins.simulation.playing import check

_EVENTS = (
    Arrival("long", (Text(96),), load=Load(127, lookups=4)),
    Arrival("short", (Text(30),)),
    Arrival("loader", (Text(32), Text(47, topic=1)), load=Load(33, lookups=2, steps=2)),
    Arrival("shorter", (Text(14),), max_tokens=2),
)

CASES = Cases(SIMULATION, partial(check, Setup(WINDOWED, budget=24, connector="fail"), *_EVENTS))
CASES.add(
    "a window's hit is evicted", check, Setup(WINDOWED, spare_blocks=0, budget=24, connector="fail"), *_EVENTS
)
