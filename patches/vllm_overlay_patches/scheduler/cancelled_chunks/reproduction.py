"""Has a later request of higher priority take the blocks of one that is already in the step."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import Arrival, Image, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check


def _overtake(prompt: tuple[Text | Image, ...], caching: bool) -> None:
    setup = Setup(
        spare_blocks=0,
        longest_chunk=32,
        priorities=True,
        reserves_prompts=False,
        caching=caching,
        encoder_room=128,
    )
    # Later releases do not cut the prompt of a request that is alone.
    start = Arrival("victim", prompt, priority=1), Arrival("company", (Text(1, topic=2),), 1, priority=2), 1
    for length in (16, 32):  # with one of them, the last free block goes to the victim
        check(setup, *start, Arrival("urgent", (Text(length, topic=1),)))


CASES = Cases(SIMULATION, partial(check, Setup(priorities=True), Arrival("alone", (Text(120),))))
CASES.add("its blocks are in the prefix cache", _overtake, (Text(100),), caching=True)
CASES.add(
    "its image is in the encoder's cache",
    _overtake,
    (*(Image(16, name) for name in "abcdef"), Text(4)),
    caching=False,
    fails_on="0.19-0.34",
)
