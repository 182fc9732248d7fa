"""Runs vLLM's offloading connector, and has requests come back for what it has saved."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import (
    HYBRID,
    OFFLOADING,
    Abort,
    Arrival,
    Event,
    Reset,
    Setup,
    Text,
)
from vllm_overlay_patches.fakes.simulation.playing import check, check_hybrid_load

_SETUP = Setup(connector=OFFLOADING, budget=32)
_LONG = Arrival("first", (Text(100),), max_tokens=20)
_AGAIN = 9, Reset(), Arrival("again", (Text(100),))
_TURNS = [Arrival("session", (Text(length),), max_tokens=1, is_turn=True) for length in (20, 30, 40)]


def _on_a_hybrid(drafts: int, *events: Event) -> None:
    check_hybrid_load(Setup(HYBRID, drafts=drafts, reads_ahead=bool(drafts), connector=OFFLOADING), *events)


CASES = Cases(SIMULATION, partial(check, _SETUP, _LONG, 30, *_AGAIN))
CASES.add("a request is aborted as it waits", check, _SETUP, _LONG, Abort("first"), *_AGAIN, fails_on="0.26")
CASES.add(
    "a request starts a load just after a reset", check, _SETUP, _LONG, 8, Reset(), fails_on="0.25-0.32"
)
CASES.add(
    "a streaming input is saved",
    check,
    _SETUP,
    *_TURNS,
    9,
    Abort("session"),
    2,
    Reset(),
    Arrival("again", (Text(20), Text(30), Text(40))),
    fails_on="0.20-0.32",
)
CASES.add(
    "the connector is reset as it saves", check, _SETUP, _LONG, 1, Reset(connector=True), fails_on="0.22-0.25"
)
CASES.add(
    "the connector is reset twice as it saves",
    check,
    *(_SETUP, _LONG, 1, Reset(connector=True), Reset(connector=True)),
    fails_on="0.22-0.33",
)
CASES.add(
    "a request starts a load as it is saved",
    _on_a_hybrid,
    *(1, Arrival("first", (Text(95),)), 2, Reset()),
    fails_on="0.23",
)
CASES.add(
    "a hybrid's whole prompt has been saved",
    _on_a_hybrid,
    *(0, Arrival("first", (Text(48),)), 9, Reset(), Arrival("again", (Text(48),))),
    fails_on="0.23",
)
