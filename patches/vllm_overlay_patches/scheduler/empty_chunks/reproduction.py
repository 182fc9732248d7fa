"""Gives the engine prompts for which `num_new_tokens` comes out as 0."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import HYBRID, Arrival, Image, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check

_BEHIND = Arrival("behind", (Text(5, topic=1),))
_TWO_IMAGES = Arrival("images", (Text(2), Image(34, "a"), Text(2), Image(30, "b"), Text(20)))
_THUMBNAIL = Arrival("images", (Text(1), Image(8, "a"), Text(3), Image(36, "b"), Text(20)))
_ADJACENT = Arrival("images", (Text(2), Image(23, "a"), Image(23, "b"), Text(5)))
_REPEATED = Arrival(
    "images",
    (Text(27), Image(12, "a"), Image(23, "b"), Image(30, "c"), Image(16, "d"), Image(16, "d"), Text(3)),
)
_CACHED = (
    Arrival("first", (Text(113),), max_tokens=1),
    3,
    Arrival("beside", (Text(5, topic=1),), max_tokens=100),
    2,
)

CASES = Cases(SIMULATION, partial(check, Setup(HYBRID), _TWO_IMAGES, _BEHIND))
CASES.add(
    "a hybrid's step is shorter than a block",
    check,
    Setup(HYBRID, budget=12),
    Arrival("long", (Text(60),)),
    _BEHIND,
    fails_on="0.19-0.26",
)
CASES.add(
    "two images meet in a hybrid's block",
    check,
    Setup(HYBRID, encoder_room=40),
    _TWO_IMAGES,
    fails_on="0.19-0.27",
)
CASES.add(
    "they meet in its first block",
    check,
    Setup(HYBRID, encoder_room=40),
    _THUMBNAIL,
    _BEHIND,
    fails_on="0.19-0.27",
)
CASES.add(
    "a drafter reads from one image into the next",
    check,
    Setup(drafts=2, reads_ahead=True, encoder_room=32),
    _ADJACENT,
)
CASES.add(
    "an image that is not being read keeps its room",
    check,
    Setup(drafts=2, reads_ahead=True, encoder_room=40),
    _REPEATED,
)
CASES.add(
    "a pooling prompt has the model's length",
    check,
    Setup(pooling=True, budget=64),
    Arrival("full", (Text(128),)),
    fails_on="0.19-0.31",
)
CASES.add(
    "padding for drafts reaches the model's length",
    check,
    Setup(drafts=15, async_scheduling=True),
    *_CACHED,
    Arrival("again", (Text(113),), max_tokens=10),
    fails_on="0.25-0.27",
)
