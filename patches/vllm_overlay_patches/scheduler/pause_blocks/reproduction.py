"""Pauses an engine, as for a weight update, while a request waits with blocks."""

from functools import partial

from vllm_overlay import Cases
from vllm_overlay_patches.fakes import SIMULATION
from vllm_overlay_patches.fakes.simulation.history import Arrival, Load, Pause, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check

_REMOTE = Setup(connector="fail")
_RUNNING = Arrival("running", (Text(20, topic=1),))
_LOADING = Arrival("loading", (Text(50),), load=Load(48, steps=12))
_TURN = Arrival("session", (Text(20),), is_turn=True)

CASES = Cases(SIMULATION, partial(check, _REMOTE, _RUNNING, 1, Pause()))
CASES.add("it waits, during a load", check, _REMOTE, _RUNNING, _LOADING, 1, Pause(), fails_on="0.19-0.31")
CASES.add("it keeps the requests, during a load", check, _REMOTE, _LOADING, 1, Pause("keep"))
CASES.add("a streaming input is between turns", check, Setup(), _TURN, 9, Pause(), _TURN)
