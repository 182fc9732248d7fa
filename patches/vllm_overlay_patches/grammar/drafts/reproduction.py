"""Drafts that hold padding, or the end of reasoning, under both schedulers."""

from functools import partial

from vllm_overlay import Case
from vllm_overlay_patches.stand_ins import SCRIPTED_MODEL
from vllm_overlay_patches.stand_ins.answers import (
    ANSWER,
    CHATTER,
    a_valid_answer,
    asking_for,
    death_is_a_fault,
    require_a_tide,
    require_stop,
)
from vllm_overlay_patches.stand_ins.engine import ScriptedEngine
from vllm_overlay_patches.stand_ins.model import END_OF_THOUGHT, STOP, encode


def _reasoning_ends_in_a_draft(overlapped: bool) -> None:
    engine = ScriptedEngine(4, overlapped=overlapped, parser="deepseek_r1")
    for wish in (CHATTER, ANSWER):
        request = engine.generate(asking_for(), [*encode("hm"), END_OF_THOUGHT, *wish, STOP])
        require_a_tide(require_stop(request))


def _padding(overlapped: bool) -> None:
    engine = ScriptedEngine(3, overlapped=overlapped, backend="guidance")
    engine.alter_draft = lambda draft: [draft[0], -1, -1]
    with death_is_a_fault(OverflowError):
        require_a_tide(require_stop(engine.generate(asking_for(), [*ANSWER, STOP])))


_CONTROLS = {overlapped: partial(a_valid_answer, 3, overlapped=overlapped) for overlapped in (False, True)}

CASES = [
    Case(
        name + ", async scheduling" * overlapped, partial(case, overlapped), SCRIPTED_MODEL, control, fails_on
    )
    for name, case, fails_on in (
        ("reasoning ends in a draft", _reasoning_ends_in_a_draft, "-0.26"),
        ("padding", _padding, None),
    )
    for overlapped, control in _CONTROLS.items()
]
