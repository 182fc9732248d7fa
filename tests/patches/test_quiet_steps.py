"""A step in which nothing happens enters few of the overlay's functions. A mistyped condition adds one."""

import sys
from collections import Counter

import pytest

pytestmark = pytest.mark.with_stand_ins
REQUESTS = 3


@pytest.mark.parametrize("drafts", [0, 2])
@pytest.mark.parametrize("structured", [False, True])
def test_a_quiet_step_enters_only_what_always_has_work(structured, drafts):
    from vllm.sampling_params import SamplingParams

    from vllm_overlay_patches.stand_ins.answers import ANSWER, asking_for
    from vllm_overlay_patches.stand_ins.engine import ScriptedEngine

    def count(frame, event, _):
        module = frame.f_globals["__name__"]
        if event == "call" and module.startswith("vllm_overlay") and "stand_ins" not in module:
            entered[frame.f_code.co_name] += 1

    engine, entered = ScriptedEngine(drafts), Counter()
    for _ in range(REQUESTS):
        engine.add(asking_for() if structured else SamplingParams(), ANSWER)
    engine.step(), engine.step()
    sys.setprofile(count)
    engine.step()
    sys.setprofile(None)
    assert len(engine.scheduler.running) == REQUESTS and entered["wrapper"] == 3 + bool(drafts)
    expected = {"wrapper", "_note", "_start_reading"}
    if structured:
        expected |= {"exact", "_keep_valid_drafts", "_waits_for_reasoning", "has_reasoner"}
    assert set(entered) <= expected
