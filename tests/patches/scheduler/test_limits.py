"""What the simulation's short histories do not reach."""

import pytest

from tests.support.simulated import run

pytestmark = pytest.mark.with_fakes


@pytest.mark.releases("0.19, 0.26")
def test_a_request_that_never_fits_is_told_why():
    from vllm_overlay_patches.fakes.simulation.history import Arrival, Setup, Text

    played = run(Setup(spare_blocks=0), Arrival("long", (Text(125),)), 20)
    assert played.errors["long"].endswith(
        "never be scheduled: its 125 tokens need 8 blocks, and the KV cache has 7"
    )


def test_a_slow_load_keeps_its_blocks():
    from vllm_overlay_patches.fakes.simulation.history import Arrival, Load, Setup, Text

    loader = Arrival("loader", (Text(100),), load=Load(96, steps=300))
    played = run(
        Setup(spare_blocks=2, connector="fail"), loader, 1, Arrival("next", (Text(110, topic=1),)), 400
    )
    played.judge()
    assert played.core.model_executor.tokens_computed == (100 - 96 + 3) + (110 + 3)


def test_two_images_do_not_wait_for_the_engine_to_be_idle():
    from vllm_overlay_patches.fakes.simulation.history import HYBRID, Arrival, Image, Setup, Text

    images = Arrival("images", (Text(2), Image(34, "a"), Text(2), Image(30, "b"), Text(20)), max_tokens=1)
    played = run(Setup(HYBRID, encoder_room=40), Arrival("busy", (Text(5),), max_tokens=100), images, 12)
    assert list(played.core.scheduler.requests) == ["busy"] and not played.errors


def encoder_steps(played, *arrivals):
    """What each step drops from the encoder's cache, and encodes. The answers must be right."""
    plans, execute = [], played.core.model_executor.execute_model
    played.core.model_executor.execute_model = lambda plan, **how: plans.append(plan) or execute(plan, **how)
    for arrival in arrivals:
        played.take(arrival)
    played.finish()
    played.judge()
    return [(plan.free_encoder_mm_hashes, plan.scheduled_encoder_inputs) for plan in plans]


@pytest.mark.releases("0.19, 0.26")
def test_an_image_that_is_dropped_before_its_second_place_is_only_encoded_again():
    from vllm_overlay_patches.fakes.simulation.history import Arrival, Image, Setup, Text

    steps = encoder_steps(
        run(Setup(encoder_room=40, longest_chunk=32)),
        Arrival("earlier", (Text(33, topic=1), Image(16, "a"), Image(16, "b"), Text(1))),
        Arrival("repeats", (Image(20, "twice"), Text(1), Image(20, "twice"), Text(1))),
    )
    assert "twice" in steps[1][0] and steps[2][1] == {"repeats": [1]}


@pytest.mark.releases("0.19, 0.26")
def test_an_image_that_one_step_drops_and_needs_is_only_encoded_again():
    from vllm_overlay_patches.fakes.simulation.history import Arrival, Image, Setup, Text

    a, b, c = (Arrival(name, (Image(20, name), Text(1))) for name in "abc")
    played = run(Setup(encoder_room=40, caching=False), a, 9, b, 9)
    steps = encoder_steps(played, c, Arrival("a again", a.prompt))
    assert steps[0] == (["a", "b"], {"c": [0], "a again": [0]})
