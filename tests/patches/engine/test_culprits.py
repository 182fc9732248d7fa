"""Finding and ending the request that causes a fault."""

import math

import pytest

from tests.support.recovery import alone, break_allocation, is_bad, params, recoveries, start_engine

pytestmark = [pytest.mark.with_fakes, pytest.mark.mainly_on("newest")]


@pytest.mark.parametrize("async_scheduling", [False, True])
@pytest.mark.parametrize("place", [0, 21, 63])
def test_a_culprit_among_64_is_found_in_a_logarithmic_number_of_replays(place, async_scheduling):
    client, messages = start_engine(batch_size=64, blocks=300, async_scheduling=async_scheduling)
    calm = [alone(client, f"Prompt {index}", 40) for index in range(64)]
    break_allocation(lambda request: is_bad(request) and request.num_output_tokens >= 3)
    names = [f"{'bad' if index == place else 'good'} {index}" for index in range(64)]
    for index, name in enumerate(names):
        client.add(f"Prompt {index}", params(40), request_id=name)
    client.run()
    assert client.endings(names.pop(place)) == ["error"]
    assert [client.tokens(name) for name in names] == calm[:place] + calm[place + 1 :]
    assert recoveries(messages) <= math.log2(64) + 3


def test_several_culprits_are_all_found():
    client, _ = start_engine(batch_size=16)
    calm = alone(client, "Good")
    break_allocation(is_bad)
    names = [
        client.add(f"{kind}{index}" if kind == "bad" else "Good", request_id=f"{kind} {index}")
        for index, kind in enumerate(["good", "bad", "bad", "good"] * 4)
    ]
    client.run()
    for name in names:
        assert (client.endings(name), client.tokens(name)) == (
            (["error"], []) if "bad" in name else (["length"], calm)
        )


def test_a_fault_that_comes_only_now_and_then_finds_its_culprit():
    client, _ = start_engine()
    calm, struck = alone(client, "Good", 400), set()

    def every_50_tokens(request):
        tokens = request.num_output_tokens
        return is_bad(request) and tokens % 50 == 49 and tokens not in struck and not struck.add(tokens)

    break_allocation(every_50_tokens)
    client.add("Bad", params(400), request_id="bad")
    good = client.add("Good", params(400))
    client.run()
    assert client.endings("bad") == ["error"] and client.tokens(good) == calm


def test_two_requests_that_fail_only_together_both_finish():
    client, _ = start_engine()
    calm = alone(client, "Same", 100)
    break_allocation(lambda _: len(client.core.scheduler.running) > 1)
    names = [client.add("Same", params(100)) for _ in range(2)]
    client.run()
    assert [client.tokens(name) for name in names] == [calm, calm]


def test_a_refused_request_is_tried_again_after_the_period():
    from vllm_overlay_patches.engine.recovery import budget

    client, _ = start_engine()
    break_allocation(is_bad)
    for name in ("bad", "bad again", "the same"):
        client.add("Same", request_id=name)
        client.run()
        assert client.endings(name) == ["error"]
    budget.PERIOD_SECONDS = 0
    assert len(alone(client, "Same")) == 12


def searching(client, messages):
    break_allocation(is_bad)
    names = [client.add(f"Prompt {index}", params(40), request_id=f"good {index}") for index in range(3)]
    client.add("Bad", request_id="bad")
    while recoveries(messages) < 2:
        client.step()
    client.step()
    assert set(client.core.scheduler.requests) == set(names[:2])
    return names


@pytest.mark.parametrize("aborted", [[0], [0, 1], [2], [0, 1, 2, 3]])
def test_aborts_during_a_search(aborted):
    client, messages = start_engine()
    names = [*searching(client, messages), "bad"]
    newcomer = client.add("It arrives meanwhile")
    client.core.abort_requests([names[index] for index in aborted])
    client.run()
    expected = [[] if index in aborted else ["length" if index < 3 else "error"] for index in range(4)]
    assert [client.endings(name) for name in (*names, newcomer)] == [*expected, ["length"]]
    assert not list(client.core.scheduler._overlay_supervisor.replay_queue.journal)


def test_a_pause_during_a_search_aborts_those_that_wait_too():
    client, messages = start_engine()
    names = searching(client, messages)
    client.core.pause_scheduler("abort", clear_cache=False)
    client.run()
    assert client.endings(names[2]) == client.endings("bad") == ["abort"]
