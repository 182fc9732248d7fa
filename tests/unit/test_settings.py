import math

import pytest

from tests.support.packages import logged, toy_patch
from vllm_overlay import Hook
from vllm_overlay.settings import read_seconds, read_settings

PATCH = toy_patch(name="quiet-till", family="shop")
OPT_IN = toy_patch(name="loud-till", family="shop", opt_in=True)


@pytest.mark.parametrize("word", ["0", "false", "OFF", " No ", '"0"', "off\r"])
def test_ways_to_say_off(word):
    assert read_settings({"VLLM_OVERLAY": word}).why_off(PATCH) == "VLLM_OVERLAY is off"


@pytest.mark.parametrize("word", ["", "1", "True", "on", "YES"])
def test_ways_to_say_on(word):
    settings = read_settings({"VLLM_OVERLAY": word})
    assert settings.why_off(PATCH) is None and not list(settings.complaints([]))


def test_an_unreadable_switch_keeps_its_default_and_says_so():
    settings = read_settings({"VLLM_OVERLAY_STRICT": "2"})
    assert not settings.strict
    assert [line.split(" ")[0] for line in settings.complaints([])] == ["VLLM_OVERLAY_STRICT='2'"]


def test_an_unknown_mode_is_an_error():
    assert "'obsreve' is not known: use 1, 0 or observe" in read_settings({"VLLM_OVERLAY": "obsreve"}).error
    assert read_settings({"VLLM_OVERLAY": " Observe"}).error is None


@pytest.mark.parametrize(
    ("variables", "on"),
    [
        ({"ONLY": "quiet-till"}, "quiet-till"),
        ({"ONLY": "shop"}, "quiet-till"),
        ({"ONLY": "loud-till"}, "loud-till"),
        ({"ONLY": "van"}, "van wheels loud-till"),
        ({"ONLY": "van", "DISABLE": "wheels"}, "van"),
        ({"ONLY": "quiet-till", "ENABLE": "loud-till"}, "quiet-till loud-till"),
        ({"ONLY": "no-such-patch"}, ""),
        ({"": "observe"}, "wheels"),
    ],
)
def test_stages_of_a_rollout(variables, on):
    van = toy_patch(name="van", family="road", requires=["wheels"])
    wheels = toy_patch(name="wheels", family="road", requires=["loud-till", "van"], under_observe="on")
    patches = [PATCH, OPT_IN, van, wheels]
    settings = read_settings({f"VLLM_OVERLAY_{name}".rstrip("_"): each for name, each in variables.items()})
    assert {each.name for each in patches if not settings.why_off(each, patches)} == set(on.split())


@pytest.mark.parametrize(
    "names", ["quiet-till", "Quiet_Till", " other , QUIET-TILL,", "a quiet-till", "'shop'"]
)
def test_ways_to_name_a_patch(names):
    assert "VLLM_OVERLAY_DISABLE" in read_settings({"VLLM_OVERLAY_DISABLE": names}).why_off(PATCH)


@pytest.mark.parametrize(
    ("enable", "disable", "on"),
    [
        ("", "", False),
        ("loud-till", "", True),
        ("shop", "", True),
        ("loud-till", "shop", True),
        ("shop", "loud-till", False),
        ("loud-till", "loud-till", False),
    ],
)
def test_a_name_outranks_a_family_and_off_wins_a_tie(enable, disable, on):
    settings = read_settings({"VLLM_OVERLAY_ENABLE": enable, "VLLM_OVERLAY_DISABLE": disable})
    assert (settings.why_off(OPT_IN) is None) == on


def test_an_unknown_name_gets_the_nearest_match():
    (complaint,) = read_settings({"VLLM_OVERLAY_ENABLE": "lod-till"}).complaints({"quiet-till", "loud-till"})
    assert "'lod-till'" in complaint and "nearest is 'loud-till'" in complaint


@pytest.mark.parametrize(
    ("version", "affected"),
    [
        ("0.19.1", False),
        ("0.20.0", True),
        ("0.25.1+cu129", True),
        ("0.20.1.dev0+gb17039bcc.d20260311", True),
        ("0.26.0", False),
        ("0.1.dev12", True),
        ("dev", True),
    ],
)
def test_declared_releases_read_vendor_versions(version, affected):
    assert toy_patch(since="0.20", fixed_in="0.26.0").affects(version) == affected


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: toy_patch(name="Bad_Name"), "lower-case words"),
        (lambda: toy_patch("shop"), "list of one or more Hook"),
        (lambda: toy_patch(since="soon"), "not a vLLM release"),
        (lambda: Hook("vllm/envs.py", "a:b"), "module's full name"),
    ],
)
def test_a_bad_declaration_says_what_is_wrong(declare, complaint):
    with pytest.raises(ValueError, match=complaint):
        declare()


@pytest.mark.parametrize(
    ("word", "seconds"),
    [("90", 90), ("1.5", 1.5), ('"90s"', 90), (" 30M\r", 1800), ("0", math.inf), ("off", math.inf), ("", 7)],
)
def test_ways_to_give_a_time(word, seconds):
    assert read_seconds("LIMIT", 7, {"LIMIT": word}) == seconds


@pytest.mark.parametrize("word", ["-1", "soon", "nan", "1,5"])
def test_an_unreadable_time_keeps_its_default_and_says_so(word):
    with logged() as warnings:
        assert read_seconds("LIMIT", 7, {"LIMIT": word}) == 7
    assert len(warnings) == 1 and f"LIMIT={word!r}" in warnings[0]
