"""Sends a model with a drafter and two groups of layers two prompts that have a common opening."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import FULL, HYBRID, WINDOWED, Arrival, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check

_PROMPTS = Arrival("first", (Text(32), Text(20, topic=1))), 9, Arrival("second", (Text(95),))

CASES = Cases(SIMULATION, partial(check, Setup(HYBRID), *_PROMPTS))
CASES.add(
    "two prompts share an opening",
    check,
    Setup(HYBRID, drafts=1, reads_ahead=True),
    *_PROMPTS,
    fails_on="0.20-0.25",
)
CASES.add(
    "a window has shorter blocks than full attention",
    check,
    Setup(WINDOWED, drafts=1, reads_ahead=True, long_blocks=FULL),
    Arrival("first", (Text(100),)),
    9,
    Arrival("second", (Text(120),)),
    fails_on="0.19",
)
