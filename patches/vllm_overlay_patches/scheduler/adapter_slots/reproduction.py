"""Sends a second LoRA adapter while the first one's request skips a step."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import Arrival, Image, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check

_IMAGES = (
    Arrival("images", (Image(30, "a"), Text(1)), max_tokens=1),
    Arrival("sits out", (Text(2), Image(30, "b"), Text(9)), adapter=1),
)
_SECOND = Arrival("second", (Text(5),), max_tokens=9, adapter=2)

CASES = Cases(
    SIMULATION, partial(check, Setup(adapters=2, longest_chunk=8, encoder_room=32), *_IMAGES, _SECOND)
)
CASES.add(
    "it waits for room for an image",
    check,
    Setup(adapters=1, longest_chunk=8, encoder_room=32),
    *_IMAGES,
    _SECOND,
)
