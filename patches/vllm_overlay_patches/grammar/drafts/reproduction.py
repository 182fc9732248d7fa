"""Drafts that hold padding, or the end of reasoning, under both schedulers."""

from functools import partial

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import SCRIPTED_MODEL, answers
from vllm_overlay_patches.fakes.answers import ANSWER, CHATTER, asking_for
from vllm_overlay_patches.fakes.engine import ScriptedEngine
from vllm_overlay_patches.fakes.model import END_OF_THOUGHT, STOP, encode


def _reasoning_ends_in_a_draft(async_scheduling: bool = False) -> None:
    engine = ScriptedEngine(4, async_scheduling=async_scheduling, parser="deepseek_r1")
    for wish in (CHATTER, ANSWER):
        request = engine.generate(asking_for(), [*encode("hm"), END_OF_THOUGHT, *wish, STOP])
        answers.require_a_tide(answers.require_stop(request))


def _padding(async_scheduling: bool = False) -> None:
    engine = ScriptedEngine(3, async_scheduling=async_scheduling, backend="guidance")
    engine.alter_draft = lambda draft: [draft[0], -1, -1]
    with Fault.on(OverflowError):
        answers.require_a_tide(answers.require_stop(engine.generate(asking_for(), [*ANSWER, STOP])))


_ASYNC = {"async_scheduling": True, "control": partial(answers.a_valid_answer, 3, async_scheduling=True)}

CASES = Cases(SCRIPTED_MODEL, partial(answers.a_valid_answer, 3))
CASES.add("reasoning ends in a draft", _reasoning_ends_in_a_draft, fails_on="-0.26")
CASES.add(
    "reasoning ends in a draft, async scheduling", _reasoning_ends_in_a_draft, **_ASYNC, fails_on="-0.26"
)
CASES.add("padding", _padding)
CASES.add("padding, async scheduling", _padding, **_ASYNC)
