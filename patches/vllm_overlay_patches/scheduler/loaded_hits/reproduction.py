"""Loads the rest of a prompt whose start is among the next blocks to be evicted."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import WINDOWED, Arrival, Load, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check


def _load(spare_blocks: int) -> None:
    """Twice, since releases differ in which block they evict first."""
    check(
        Setup(WINDOWED, spare_blocks=spare_blocks, budget=24, connector="fail"),
        Arrival("long", (Text(96),), load=Load(127, lookups=4)),
        Arrival("short", (Text(30),)),
        Arrival("loader", (Text(32), Text(47, topic=1)), load=Load(33, lookups=2, steps=2)),
        Arrival("shorter", (Text(14),), max_tokens=2),
    )
    check(
        Setup(WINDOWED, spare_blocks=spare_blocks, connector="fail"),
        Arrival("first", (Text(33),), max_tokens=1),
        3,
        Arrival("other", (Text(96, topic=1),), max_tokens=1),
        3,
        Arrival("loader", (Text(100),), load=Load(48)),
    )


CASES = Cases(SIMULATION, partial(_load, 40))
CASES.add("a window's hit is evicted", _load, 0)
