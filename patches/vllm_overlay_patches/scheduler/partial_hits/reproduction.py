"""Sends a hybrid a prompt that ends inside a block, just where a hit may end."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import (
    FULL,
    HYBRID,
    OFFLOADING,
    Arrival,
    Event,
    Load,
    Setup,
    Text,
)
from vllm_overlay_patches.fakes.simulation.playing import check, check_hybrid_load

_FINE = Setup(HYBRID, long_blocks=FULL, fine_hits=True)
_PROMPT = Arrival("request", (Text(80),), max_tokens=30)


def _one_by_one(*prompts: Text) -> Iterator[Event]:
    for prompt in prompts:
        yield from (Arrival(f"{prompt.length} tokens", (prompt,), max_tokens=1), 9)


CASES = Cases(SIMULATION, partial(check, _FINE, _PROMPT))
CASES.add(
    "the next step is planned before this one is read", check, replace(_FINE, async_scheduling=True), _PROMPT
)
CASES.add(
    "another node has computed all but the last token",
    check_hybrid_load,
    replace(_FINE, connector="fail"),
    replace(_PROMPT, load=Load(79, is_exact=True)),
    fails_on="0.26-0.27",
)
CASES.add(
    "more has been offloaded than such a hit has",
    check_hybrid_load,
    replace(_FINE, spare_blocks=2, connector=OFFLOADING),
    *_one_by_one(Text(70), Text(20), Text(100, topic=1), Text(120)),
    fails_on="0.26",
)
