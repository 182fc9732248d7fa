"""Sends a hybrid two prompts with one opening, at whose end no Mamba state was kept."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import (
    FULL,
    HYBRID,
    RECURRENT,
    SLIDING,
    Arrival,
    Load,
    Setup,
    Text,
)
from vllm_overlay_patches.fakes.simulation.playing import check, check_hybrid_load

_PROMPTS = (
    Arrival("first", (Text(64), Text(49, topic=1))),
    9,
    Arrival("second", (Text(64), Text(49, topic=2))),
)

CASES = Cases(SIMULATION, partial(check, Setup(HYBRID), *_PROMPTS))
CASES.add(
    "attention has a longer hit, and the connector none",
    check,
    Setup(HYBRID, connector="fail"),
    *_PROMPTS,
    fails_on="0.24-0.26",
)
CASES.add(
    "a window has a shorter hit, and the load is too short to fill it",
    check_hybrid_load,
    Setup((FULL, SLIDING, RECURRENT), connector="fail"),
    Arrival("first", (Text(50),), load=Load(48, steps=2)),
    3,
    Arrival("second", (Text(32), Text(31)), load=Load(48, lookups=2, steps=2)),
)
