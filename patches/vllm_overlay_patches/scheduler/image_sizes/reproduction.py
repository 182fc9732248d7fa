"""Gives two images of unlike sizes one id."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import Arrival, Image, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check

_FIRST = Arrival("first", (Image(20, "a"), Text(3)))

CASES = Cases(
    SIMULATION, partial(check, Setup(), _FIRST, 9, Arrival("second", (Text(1), Image(20, "a"), Text(3))))
)
CASES.add("in two requests", check, Setup(), _FIRST, 9, Arrival("second", (Text(1), Image(30, "a"), Text(3))))
CASES.add("in one request", check, Setup(), Arrival("both", (Image(20, "a"), Image(30, "a"), Text(3))))
CASES.add(
    "only a drafter has reached the second",
    check,
    Setup(longest_chunk=16, drafts=2, reads_ahead=True),
    Arrival("first", (Image(12, "a"), Image(12, "a"), Text(40))),
    Arrival("second", (Image(32, "b"), Image(11, "a"), Text(40))),
)
