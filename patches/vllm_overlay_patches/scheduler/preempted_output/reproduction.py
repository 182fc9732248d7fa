"""Resets the prefix cache, as a weight update does, or runs out of blocks, with a step in flight."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import Abort, Arrival, Reset, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check

_RESET = Arrival("request", (Text(20),), max_tokens=30), 3, Reset()

CASES = Cases(SIMULATION, partial(check, Setup(drafts=3), *_RESET))
CASES.add("with one draft", check, Setup(async_scheduling=True, drafts=1), *_RESET, fails_on="0.22-0.26")
CASES.add("with three drafts", check, Setup(async_scheduling=True, drafts=3), *_RESET)
CASES.add("on two pipeline stages", check, Setup(stages=2), *_RESET)
CASES.add(
    "a request for a decode node ends while it is preempted",
    check,
    Setup(spare_blocks=1, async_scheduling=True, connector="fail"),
    Arrival("older", (Text(112),)),
    Arrival("handed over", (Text(14, topic=1),), max_tokens=1, sent_in=1),
    2,
    Abort("older"),  # or the two may go on preempting each other
)
