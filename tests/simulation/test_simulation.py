"""A few hundred seeds. `python -m tests.simulation` plays 10,000."""

import pytest

pytestmark = [pytest.mark.with_fakes, pytest.mark.mainly_on("0.19-")]


def test_every_request_ends_right_and_what_stock_gets_right_keeps_its_steps():
    from tests.simulation import sides

    with sides.two_sides() as stock:
        on_stock, troubles = sides.compare(range(400), stock)
    # Up to 1.6% in a long run, and 1% more where connector-logprobs is needed.
    assert on_stock and len(troubles.pop(sides.ON_PURPOSE, ())) <= 14
    assert not troubles


def assert_same_steps(*history):
    from tests.simulation import sides, trials

    with sides.two_sides() as stock:
        digest = stock.submit(trials.outcome, *history).result()
        assert isinstance(digest, int) and trials.outcome(*history) == digest


@pytest.mark.releases("newest")
def test_a_hybrids_load_after_a_hit_that_fills_the_cache_keeps_its_steps():
    from vllm_overlay_patches.fakes.simulation.history import HYBRID, Arrival, Load, Setup, Text

    long = Arrival("long", (Text(127),), load=Load(127, lookups=2, steps=None))
    setup = Setup(HYBRID, spare_blocks=0, connector="recompute")
    assert_same_steps(setup, [long, Arrival("short", (Text(47),))])


@pytest.mark.releases("0.19")
def test_a_prompt_that_fits_once_a_load_has_left_it_a_hit_keeps_its_steps():
    from vllm_overlay_patches.fakes.simulation.history import WINDOWED, Arrival, Load, Setup, Text

    shared = Text(64, topic=1)
    loader = Arrival("loader", (shared, Text(20)), load=Load(17, lookups=2, steps=6))
    setup = Setup(WINDOWED, spare_blocks=4, budget=12, connector="recompute")
    assert_same_steps(setup, [loader, Arrival("long", (shared, Text(63, topic=1)))])


def test_running_one_at_a_time_does_not_end_the_engine():
    from tests.simulation import sides, trials
    from vllm_overlay_patches.fakes.simulation.history import HYBRID, Arrival, Setup, Text

    def turns(*lengths):
        return [Arrival("session", (Text(each),), max_tokens=1, is_turn=True) for each in lengths]

    setup = Setup(HYBRID, spare_blocks=2, budget=40, caching=False, reserves_prompts=False, priorities=True)
    circling = Arrival("circling", (Text(115, topic=1),), priority=2)
    with sides.two_sides():
        assert isinstance(trials.outcome(setup, [*turns(31, 30, 3, 3), 9, circling, 9, *turns(4, 10)]), int)


@pytest.mark.releases("0.26")
def test_a_request_that_its_own_copied_block_keeps_out_takes_a_step_at_a_time():
    from tests.simulation import sides, trials
    from vllm_overlay_patches.fakes.simulation.history import FULL, HYBRID, Arrival, Setup, Text

    drafting = {"async_scheduling": True, "drafts": 2, "reads_ahead": True}
    setup = Setup(HYBRID, 1, connector="recompute", long_blocks=FULL, fine_hits=True, **drafting)
    prompts = Text(17), Text(24, topic=1), Text(21, topic=1)
    turns = [Arrival("session", (each,), max_tokens=12, stops=True, is_turn=True) for each in prompts]
    with sides.two_sides():
        assert isinstance(trials.outcome(setup, turns), int)


@pytest.mark.releases("newest")
def test_a_failed_load_takes_the_copies_of_its_blocks_with_it():
    from tests.simulation import sides, trials
    from vllm_overlay_patches.fakes.simulation.history import FULL, HYBRID, Arrival, Load, Setup, Text

    setup = Setup(HYBRID, stages=2, connector="recompute", long_blocks=FULL, fine_hits=True)
    loader = Arrival("loader", (Text(62),), load=Load(32, steps=None, bad_block=0))
    with sides.two_sides():
        assert isinstance(trials.outcome(setup, [loader]), int)


@pytest.mark.releases("0.26")
def test_a_load_that_ends_before_a_second_attentions_hit_leaves_the_free_list_whole():
    from tests.simulation import sides, trials
    from vllm_overlay_patches.fakes.simulation.history import (
        FULL,
        RECURRENT,
        SECOND,
        Arrival,
        Load,
        Setup,
        Text,
    )

    setup = Setup((FULL, SECOND, RECURRENT), spare_blocks=2, async_scheduling=True, connector="recompute")
    first, last = (
        Arrival(f"{more} more", (Text(32, 1), Text(more, topic))) for more, topic in ((17, 0), (1, 1))
    )
    loader = Arrival("loader", (Text(64, 1), Text(30, 1)), load=Load(16, steps=2, bad_block=2))
    history = setup, [first, loader, 9, last]
    with sides.two_sides(without=["kv-prefix-state"]):
        assert "fake_free_list_tail" in trials.outcome(*history)
    with sides.two_sides():
        assert isinstance(trials.outcome(*history), int)


@pytest.mark.releases("0.26")
@pytest.mark.parametrize(
    ("patch", "fault"),
    [
        ("empty-chunks", "the engine stalls"),
        ("queue-deadlock", "the engine stalls"),
        ("preempted-output", "an answer is wrong"),
        ("streaming-turns", "an answer is wrong"),
        ("failed-loads", "the engine dies: ValueError in _update_requests_with_invalid_blocks"),
        ("uneven-hits", "an answer is wrong"),
    ],
)
def test_it_finds_a_reported_fault_by_itself(patch, fault):
    from tests.simulation import sides, trials

    with sides.two_sides(without=[patch]):
        outcomes = (trials.outcome(*trials.history_here(seed)) for seed in range(1000))
        assert fault in (trials.kind_of(each) for each in outcomes if isinstance(each, str))
