"""The parts of the patch contract that depend on how vLLM imports itself and loads its plugins."""

import os
import sys

import pytest

import vllm_overlay_watcher as watcher
from tests.support.packages import adding, install, load, status_of, toy_patch, write_modules
from vllm_overlay import Hook, StrictModeError, runtime

pytestmark = pytest.mark.before_vllm


def test_a_real_vllm_function_taken_by_name_before_the_plugin_loads(tmp_path):
    install(tmp_path, toy_patch(Hook("vllm.utils.math_utils", adding(100, "cdiv"))))
    sys.meta_path.remove(watcher.Finder)
    write_modules(tmp_path, customer="from vllm.utils.math_utils import cdiv")
    assert load("customer").cdiv(4, 2) == 2
    runtime.load_as_plugin()
    assert load("customer").cdiv(4, 2) == 102


@pytest.mark.parametrize(
    ("optional", "declared", "state"),
    [(False, {}, "unrecognised"), (False, {"fixed_in": "0.15"}, "not-needed"), (True, {}, "applied")],
)
def test_a_missing_module_is_noticed_without_importing_its_parents(tmp_path, optional, declared, state):
    missing = Hook("vllm.v1.core.no_such_module", adding(1), optional=optional)
    install(tmp_path, toy_patch(Hook("shop", adding(1)), missing, **declared))
    assert load("vllm", "shop").price(0) == (state == "applied")
    assert status_of().state == state and "vllm.v1.core" not in sys.modules


def test_strict_mode_stops_start_up_even_if_the_import_error_is_caught(tmp_path):
    os.environ["VLLM_OVERLAY_STRICT"] = "yes"
    install(tmp_path, toy_patch(Hook("shop", adding(1, "gone"))))
    load("vllm")
    with pytest.raises(StrictModeError, match=r"shop has no gone.*VLLM_OVERLAY_DISABLE=toy"):
        load("shop")
    with pytest.raises(StrictModeError):
        load("vllm.plugins").load_general_plugins()


def test_a_private_patch_cannot_take_a_built_in_name(tmp_path):
    install(tmp_path, toy_patch(name="sampler-limits"))
    assert load("vllm", "shop").price(0) == 0
    assert "already called sampler-limits" in status_of("private").reason
