"""A step in which nothing happens enters few of the overlay's functions. A mistyped condition adds one."""

import gc
import sys
from collections import Counter

import pytest

from tests.support import RELEASE
from tests.support.catalogue import is_needed
from vllm_overlay.versions import among

pytestmark = pytest.mark.with_stand_ins
REQUESTS = 3


def entered_by(action):
    def count(frame, event, _):
        module = frame.f_globals["__name__"]
        if event == "call" and module.startswith("vllm_overlay") and "stand_ins" not in module:
            entered[frame.f_code.co_name] += 1

    entered = Counter()
    sys.setprofile(count)
    action()
    sys.setprofile(None)
    return entered


@pytest.mark.parametrize("drafts", [0, 2])
@pytest.mark.parametrize("structured", [False, True])
def test_a_quiet_step_enters_only_what_always_has_work(structured, drafts):
    from vllm.sampling_params import SamplingParams

    from vllm_overlay_patches.stand_ins.answers import ANSWER, asking_for
    from vllm_overlay_patches.stand_ins.engine import ScriptedEngine

    engine = ScriptedEngine(drafts)
    for _ in range(REQUESTS):
        engine.add(asking_for() if structured else SamplingParams(), ANSWER)
    engine.step(), engine.step()
    entered = entered_by(engine.step)
    wrapped = 3 + bool(drafts) + among(RELEASE, "0.25-")  # the last is `_update_after_schedule`
    assert len(engine.scheduler.running) == REQUESTS and entered["wrapper"] == wrapped
    assert set(entered) <= {"wrapper", "_note", "_start_reading", *["exact"] * structured}


@pytest.mark.parametrize(
    "server",
    [
        *("hybrid", "images", "adapters", "window-drafts", "offloading"),
        pytest.param("hybrid-offloading", marks=pytest.mark.releases("0.26-")),
    ],
)
def test_a_request_that_decodes_enters_one_function_at_most(server):
    from benchmarks import decoding

    engine = decoding.Simulated(server, 0, True)

    def step():
        engine.step(lambda function, *arguments: function(*arguments))

    step(), step()
    # shrinking-drafts wraps two more methods that a hybrid calls for each request.
    functions = 3 if server == "hybrid" and is_needed("shrinking-drafts") else 1
    assert entered_by(step).total() <= functions * decoding.REQUESTS + 10


@pytest.mark.releases("0.20, newest")  # on Python 3.12
def test_objects_that_are_called_for_each_request_get_no_dict():
    """Once an object has one, every call of its methods is slower."""
    from vllm_overlay_patches.stand_ins.answers import ANSWER, asking_for
    from vllm_overlay_patches.stand_ins.engine import ScriptedEngine

    engine = ScriptedEngine(drafts=2)
    request, cache = engine.add(asking_for(), ANSWER), engine.scheduler.kv_cache_manager
    engine.step(), engine.step()
    called = [engine.scheduler.structured_output_manager, request.structured_output_request.grammar]
    for each in (*called, cache, cache.coordinator, *cache.coordinator.single_type_managers):
        held = gc.get_referents(each)
        assert not any(one is vars(each) for one in held), each
