"""Sends a hybrid a prompt that ends inside a block, just where a hit may end."""

from dataclasses import replace
from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.stand_ins import SIMULATION
from vllm_overlay_patches.stand_ins.simulation.history import FULL, HYBRID, Arrival, Load, Setup, Text
from vllm_overlay_patches.stand_ins.simulation.playing import check

_FINE = Setup(HYBRID, long_blocks=FULL, fine_hits=True)
_PROMPT = Arrival("request", (Text(80),), max_tokens=30)

CASES = Cases(SIMULATION, partial(check, _FINE, _PROMPT))
CASES.add("the next step is planned before this one is read", check, replace(_FINE, overlapped=True), _PROMPT)
CASES.add(
    "another node has computed all but the last token",
    check,
    replace(_FINE, connector="fail"),
    replace(_PROMPT, load=Load(79, is_exact=True)),
    fails_on="0.26-0.27",
)
