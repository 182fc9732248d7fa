"""A patch is off, and says why, without those that it requires."""

import os

import pytest

from tests.support.packages import adding, install, load, logged, status_of, toy_patch
from vllm_overlay import Hook, runtime

pytestmark = pytest.mark.activated


def base(fix=None, **declared):
    return toy_patch(Hook("depot", fix or adding(10)), name="base", **declared)


def test_switching_a_requirement_off_and_on_takes_its_dependants_along(tmp_path):
    top = toy_patch(Hook("shop", adding(100)), name="top", requires=["toy"])
    install(tmp_path, top, toy_patch(requires="base"), base())
    shop = load("vllm", "shop")
    assert shop.price(0) == 101
    os.environ["VLLM_OVERLAY_DISABLE"] = "base"
    with logged() as warnings:
        runtime.load_as_plugin()
    assert shop.price(0) == 0 and status_of("top").state == status_of().state == "off"
    assert status_of().reason == "it requires base, which is off: VLLM_OVERLAY_DISABLE names base"
    assert [each.split()[1] for each in warnings] == ["top", "toy"]
    del os.environ["VLLM_OVERLAY_DISABLE"]
    runtime.load_as_plugin()
    assert shop.price(0) == 101


def test_a_requirement_that_breaks_later_takes_its_dependant_off(tmp_path):
    install(tmp_path, toy_patch(requires="base"), base(adding(1, "gone")))
    assert load("vllm", "shop").price(0) == 1
    load("depot")
    assert load("shop").price(0) == 0 and status_of().reason == "it requires base, which is unrecognised"


def test_a_requirement_that_is_not_installed(tmp_path):
    install(tmp_path, toy_patch(requires="base"))
    assert load("vllm", "shop").price(0) == 0 and "base, which is not installed" in status_of().reason


def test_a_requirement_counts_only_on_the_releases_that_it_affects(tmp_path):
    os.environ["VLLM_OVERLAY_DISABLE"] = "base"
    install(tmp_path, toy_patch(requires="base"), base(fixed_in="0.20.0"))
    assert load("vllm", "shop").price(0) == 1


def test_two_patches_may_require_each_other(tmp_path):
    install(tmp_path, toy_patch(requires="base"), base(requires="toy"))
    assert (load("vllm", "shop").price(0), load("depot").price(0)) == (1, 10)
