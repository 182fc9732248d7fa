"""Real process groups over gloo. Ray's part is in tests/live/test_ray.py."""

import socket

import pytest

from vllm_overlay_patches.startup.rank_agreement import identity
from vllm_overlay_patches.startup.rank_agreement.identity import Identity, disagreement

USUAL = Identity("0.2.0", ("a", "b"), strict=False, host="one")


def start(*ranks):
    from vllm_overlay_patches.fakes.ranks import start_ranks, with_variables

    return start_ranks([each if callable(each) else with_variables(**each) for each in ranks])


@pytest.mark.with_fakes
def test_settings_that_are_only_spelled_differently_agree():
    spellings = ("kv-page-size,triton-crash", " Triton_Crash; KV-PAGE-SIZE")
    assert start(*({"VLLM_OVERLAY_DISABLE": each} for each in spellings)) == ["joined", "joined"]


@pytest.mark.with_fakes
def test_the_odd_rank_is_named_once_even_if_it_is_the_first():
    first, *others = start({"VLLM_OVERLAY_ENABLE": "kv-capacity"}, {}, {})
    host = socket.gethostname()
    assert f"Unlike ranks 1, 2 on {host}, rank 0 on {host}: kv-capacity on." in first
    assert first.endswith("joined") and others == ["joined", "joined"]


@pytest.mark.with_fakes
def test_another_version_is_named():
    first, _ = start({}, lambda: setattr(identity, "__version__", "9.0.0"))
    assert "rank 1 on" in first and f"overlay 9.0.0 instead of {identity.__version__}" in first


@pytest.mark.with_fakes
def test_nothing_waits_for_a_rank_without_the_overlay():
    stock, patched = start({"VLLM_OVERLAY": "0"}, {})
    assert stock == "joined"
    assert "rank 0: no overlay" in patched and patched.endswith("joined")


@pytest.mark.with_fakes
def test_strict_mode_stops_every_rank():
    strict = {"VLLM_OVERLAY_STRICT": "1"}
    for log in start(strict, strict | {"VLLM_OVERLAY_DISABLE": "triton-crash"}):
        assert log.startswith("StrictModeError") and "rank 1 on" in log and "triton-crash off" in log


@pytest.mark.with_fakes
def test_a_statement_that_cannot_be_read_does_not_stop_the_start():
    for log in start({}, lambda: setattr(identity, "own", lambda: "?")):
        assert "could not compare the ranks" in log and log.endswith("joined")


def test_actors_that_all_lack_the_overlay_differ_from_the_engine():
    message = disagreement(dict.fromkeys(range(64)), engine=USUAL)
    assert "Unlike the engine on one, ranks 0, 1, 2, 3, 4, 5, 6, 7 and 56 more: no overlay" in message


def test_a_later_version_may_say_more():
    later = '{"version": "0.2.0", "patches": ["b", "a"], "strict": false, "host": "two", "colour": "red"}'
    assert disagreement({0: USUAL, 1: identity.parse(later)}) is None
