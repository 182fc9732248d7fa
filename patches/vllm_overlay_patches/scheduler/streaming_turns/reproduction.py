"""Sends streaming input whose chunks finish at awkward moments."""

from functools import partial

import numpy
from vllm.sampling_params import SamplingParams
from vllm.v1.outputs import LogprobsLists

from vllm_overlay import Case, Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL, SIMULATION
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.simulation.building import require_a_known_scheduler
from vllm_overlay_patches.fakes.simulation.history import HYBRID, Arrival, Setup, Text
from vllm_overlay_patches.fakes.simulation.playing import check

_TURNS = [
    Arrival("session", (Text(14, topic),), max_tokens=12, stops=True, is_turn=True) for topic in range(4)
]
_LONG = Arrival("session", (Text(70),), max_tokens=1, is_turn=True)
_SHORT = Arrival("session", (Text(20),), max_tokens=2, is_turn=True)


def _end_with_logprobs(next_logprobs: int | None) -> None:
    require_a_known_scheduler()
    engine = ScriptedEngine()
    for logprobs in (0, next_logprobs):
        engine.add(SamplingParams(max_tokens=1, logprobs=logprobs), [9], session="session")
    sampled = engine.sample(scheduler_output := engine.scheduler.schedule(), None)
    sampled.logprobs = LogprobsLists(numpy.array([[9]]), numpy.array([[-1.0]]), numpy.array([1]))
    [sent] = engine.scheduler.update_from_output(scheduler_output, sampled).values()
    if not (getattr(sent.outputs[0], "new_logprobs", None) or getattr(sent, "packed_logprobs", None)):
        raise Fault("the turn's last token has no logprobs")
    if engine.scheduler.schedule().scheduled_new_reqs[0].sampling_params.logprobs != next_logprobs:
        raise Fault("the next turn has the last one's parameters")


CASES = Cases(SIMULATION, partial(check, Setup(), *_TURNS))
CASES.add(
    "a turn stops with a step in flight", check, Setup(async_scheduling=True), *_TURNS, fails_on="0.19-0.30"
)
CASES.add("a turn stops on an accepted draft", check, Setup(drafts=3), *_TURNS, fails_on="0.19-0.32")
CASES.add(
    "a hybrid's turn stops with a step in flight",
    check,
    Setup(HYBRID, async_scheduling=True, caching=False),
    *_TURNS,
)
CASES.add("a hybrid's turn follows drafts", check, Setup(HYBRID, drafts=3, caching=False), *_TURNS)
CASES.add(
    "a turn stops while it is preempted",
    check,
    Setup(spare_blocks=1, async_scheduling=True),
    Arrival("older", (Text(95, topic=1),), max_tokens=9),
    _SHORT,
    _SHORT,
    fails_on="0.19-0.28",
)
CASES.add("the turns outgrow the model's length", check, Setup(), _LONG, _LONG, fails_on="0.19-0.34")
CASES.append(
    Case(
        "the next turn asks for no logprobs",
        partial(_end_with_logprobs, None),
        SCRIPTED_MODEL,
        partial(_end_with_logprobs, 0),
        fails_on="0.19-0.30",
    )
)
