"""States, all-or-nothing application, containment and strict mode."""

import os

import pytest

from tests.support.packages import (
    adding,
    install,
    load,
    logged,
    raising,
    status_of,
    toy_patch,
    write_modules,
)
from vllm_overlay import Hook, NotFound, NotNeeded, Unrecognised, runtime
from vllm_overlay.proof.forking import run_forked

pytestmark = pytest.mark.activated

HEALTHY = """
from vllm_overlay import Hook, Patch
PATCH = Patch(name="healthy", summary="-", hooks=[Hook("shop", lambda t: t.replace("LIMIT", 4))])
"""


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (Unrecognised("it moved"), "unrecognised"),
        (KeyError("it moved"), "failed"),
        (SystemExit("it moved"), "failed"),
    ],
)
def test_a_hook_that_stops_takes_the_whole_patch_off_with_one_warning(tmp_path, error, state):
    def edits_then_stops(target):
        adding(1)(target)
        raise error

    neighbour = toy_patch(Hook("shop", adding(10)), name="neighbour")
    install(tmp_path, toy_patch(Hook("shop", adding(1)), Hook("depot", edits_then_stops)), neighbour)
    with logged() as warnings:
        shop = load("vllm", "shop")
        assert shop.price(0) == 11
        depot = load("depot")
        runtime.load_as_plugin()
    assert (shop.price(0), depot.price(0)) == (10, 0)
    assert status_of().state == state and "it moved" in status_of().reason
    assert len(warnings) == 1 and "toy" in warnings[0] and "it moved" in warnings[0]


def test_a_further_module_that_is_missing_is_a_changed_target_and_no_bug_of_the_patch(tmp_path):
    install(tmp_path, toy_patch(Hook("shop", lambda target: target.at("vllm.moved.away"))))
    load("vllm", "shop")
    assert (status_of().state, status_of().reason) == ("unrecognised", "there is no module vllm.moved.away")


def test_a_target_without_the_fault_is_quietly_left_alone(tmp_path):
    install(tmp_path, toy_patch(Hook("shop", raising(NotNeeded("repaired upstream")))))
    with logged() as warnings:
        load("vllm", "shop")
    assert (status_of().state, status_of().reason, warnings) == ("not-needed", "repaired upstream", [])


def test_a_fix_that_edits_nothing_is_not_called_applied(tmp_path):
    install(tmp_path, toy_patch(Hook("shop", lambda target: None)))
    load("vllm", "shop")
    assert status_of().state == "failed"


@pytest.mark.parametrize(
    ("declared", "found_in", "state"),
    [
        ({}, None, "unrecognised"),
        ({"fixed_in": "0.15"}, None, "not-needed"),
        ({}, "-0.14", "not-needed"),
        ({"fixed_in": "0.15"}, "0.15-", "unrecognised"),
    ],
)
@pytest.mark.parametrize("lost", ["function", "optional module"])
def test_a_fault_that_cannot_be_located_in_its_releases_is_unrecognised(
    tmp_path, declared, found_in, state, lost
):
    module = "shop" if lost == "function" else "vllm.no_such_module"
    hook = Hook(module, raising(NotFound("it is gone")), optional=True, found_in=found_in)
    install(tmp_path, toy_patch(hook, since="0.14", **declared))
    with logged() as warnings:
        load("vllm", "shop")
    assert (status_of().state, len(warnings)) == (state, state == "unrecognised")


def test_a_library_that_is_not_installed_needs_no_patch(tmp_path):
    install(tmp_path, toy_patch(Hook("not_installed.part", adding(1), optional=True, found_in="-")))
    load("vllm")
    assert status_of().state == "not-needed"


def test_structure_outranks_the_declared_releases(tmp_path):
    install(tmp_path, toy_patch(fixed_in="0.15"))
    assert load("vllm", "shop").price(0) == 1


@pytest.mark.parametrize("variables", [{"VLLM_OVERLAY": "off"}, {"VLLM_OVERLAY_DISABLE": "Toy"}])
def test_a_patch_that_is_off(tmp_path, variables):
    os.environ.update(variables)
    install(tmp_path, toy_patch())
    assert load("vllm", "shop").price(0) == 0
    assert status_of().state == "off" and next(iter(variables)) in status_of().reason


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import not_installed", "No module named 'not_installed'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("PATCH = 7", "expected a Patch, found int"),
        ("", "neither a PATCH nor"),
        (HEALTHY.replace("healthy", "toy"), "already called toy"),
    ],
)
def test_a_broken_package_costs_one_warning(tmp_path, source, cause):
    install(tmp_path, toy_patch(), second="acme")
    write_modules(tmp_path, acme=source)
    with logged() as warnings:
        shop = load("vllm", "shop")
        runtime.load_as_plugin()
    assert shop.price(0) == 1 and status_of("second").state == "failed"
    assert len(warnings) == 1 and cause in warnings[0]


def test_one_broken_folder_does_not_cost_a_package_its_other_patches(tmp_path):
    install(tmp_path, acme="acme")
    write_modules(tmp_path, acme__bad_one__declaration="1 / 0", acme__shop__good__declaration=HEALTHY)
    assert load("vllm", "shop").LIMIT == 4 and status_of("bad-one").state == "failed"


@pytest.mark.parametrize("first", ["vllm", "acme"])
def test_a_package_that_imports_vllm_is_in_force_once_plugins_have_loaded(tmp_path, first):
    install(tmp_path, acme="acme")
    write_modules(tmp_path, acme="import vllm\n" + HEALTHY)
    with logged() as warnings:
        shop = load(first, "shop")
        runtime.load_as_plugin()
    assert shop.LIMIT == 4
    assert status_of("healthy").state == "applied" and not warnings


def test_a_child_process_does_not_repeat_a_warning(tmp_path):
    os.environ["VLLM_OVERLAY_DISABLE"] = "toi"
    install(tmp_path, toy_patch())
    with logged() as warnings:
        load("vllm")

        def in_child():
            runtime.load_as_plugin()
            assert len(warnings) == 1

        assert run_forked(in_child) is None
    assert len(warnings) == 1 and "nearest is 'toy'" in warnings[0]


def test_strict_mode_accepts_patches_that_are_off_or_not_needed(tmp_path):
    os.environ.update(VLLM_OVERLAY_STRICT="1", VLLM_OVERLAY_DISABLE="toy,acme")
    spare = toy_patch(Hook("shop", raising(NotNeeded())), name="spare")
    install(tmp_path, toy_patch(Hook("shop", adding(1, "gone"))), spare, acme="not_installed")
    load("vllm", "shop")
    assert [status_of(name).state for name in ("toy", "acme", "spare")] == ["off", "off", "not-needed"]
