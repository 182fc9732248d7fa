"""Leaves too little of a step for an image whose tokens all see one another."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import Arrival, Image, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check

_SETUP = Setup(budget=40, whole_images=True)
_AHEAD = Arrival("ahead", (Text(20, topic=1),))

CASES = Cases(
    SIMULATION, partial(check, _SETUP, _AHEAD, Arrival("image", (Text(2), Image(30, "a"), Text(3))))
)
CASES.add(
    "it starts the chunk",
    check,
    _SETUP,
    _AHEAD,
    Arrival("image", (Image(30, "a"), Text(3))),
    fails_on="0.19-0.32",
)
CASES.add(
    "it is in the encoder's cache",
    check,
    _SETUP,
    Arrival("first", (Image(30, "a"), Text(3))),
    9,
    _AHEAD,
    Arrival("image", (Text(2), Image(30, "a"), Text(3))),
    fails_on="0.19-0.31",
)
CASES.add(
    "a drafter reads into the next image",
    check,
    Setup(budget=40, whole_images=True, drafts=1, reads_ahead=True),
    Arrival("images", (Text(1), Image(23, "a"), Image(23, "b"), Text(3))),
)
