"""A few hundred seeds. `python -m tests.simulation` plays 10,000."""

import pytest

pytestmark = pytest.mark.with_stand_ins


def test_every_request_ends_right_and_what_stock_gets_right_keeps_its_steps():
    from tests.simulation import sides

    with sides.two_sides() as stock:
        on_stock, troubles = sides.compare(range(400), stock)
    assert on_stock and len(troubles.pop(sides.ON_PURPOSE, ())) <= 10  # up to 1.6% in a long run
    assert not troubles


def assert_same_steps(*history):
    from tests.simulation import sides, trials

    with sides.two_sides() as stock:
        digest = stock.submit(trials.outcome, *history).result()
        assert isinstance(digest, int) and trials.outcome(*history) == digest


@pytest.mark.releases("0.35.0")
def test_a_hybrids_load_after_a_hit_that_fills_the_cache_keeps_its_steps():
    from vllm_overlay_patches.stand_ins.simulation.history import HYBRID, Arrival, Load, Setup, Text

    long = Arrival("long", (Text(127),), load=Load(127, lookups=2, steps=None))
    setup = Setup(HYBRID, spare_blocks=0, connector="recompute")
    assert_same_steps(setup, [long, Arrival("short", (Text(47),))])


@pytest.mark.releases("0.19.0")
def test_a_prompt_that_fits_once_a_load_has_left_it_a_hit_keeps_its_steps():
    from vllm_overlay_patches.stand_ins.simulation.history import WINDOWED, Arrival, Load, Setup, Text

    shared = Text(64, topic=1)
    loader = Arrival("loader", (shared, Text(20)), load=Load(17, lookups=2, steps=6))
    setup = Setup(WINDOWED, spare_blocks=4, budget=12, connector="recompute")
    assert_same_steps(setup, [loader, Arrival("long", (shared, Text(63, topic=1)))])


def test_running_one_at_a_time_does_not_end_the_engine():
    from tests.simulation import sides, trials
    from vllm_overlay_patches.stand_ins.simulation.history import HYBRID, Arrival, Setup, Text

    def turns(*lengths):
        return [Arrival("session", (Text(each),), max_tokens=1, is_turn=True) for each in lengths]

    setup = Setup(HYBRID, spare_blocks=2, budget=40, caching=False, reserves_prompts=False, priorities=True)
    circling = Arrival("circling", (Text(115, topic=1),), priority=2)
    with sides.two_sides():
        assert isinstance(trials.outcome(setup, [*turns(31, 30, 3, 3), 9, circling, 9, *turns(4, 10)]), int)


@pytest.mark.releases("0.26.0")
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
