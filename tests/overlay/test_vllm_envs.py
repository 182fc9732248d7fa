"""vLLM knows the settings, and its compile-cache key changes only for traced code."""

import json
import os
import sys

import pytest

import vllm_overlay_watcher as watcher
from tests.support.packages import adding, install, load, status_of, toy_patch, write_modules
from vllm_overlay import Hook, runtime
from vllm_overlay.proof.forking import run_forked

pytestmark = pytest.mark.before_vllm

FIX = "def fix(target): target.replace('LIMIT', {})"


def cache_factors(tmp_path, *modules, uninstalled=False, **variables):
    result = tmp_path / "factors.json"

    def in_child():
        os.environ.update(variables)
        if uninstalled:
            sys.meta_path.remove(watcher.Finder)
        load("vllm", *modules)
        result.write_text(json.dumps(load("vllm.envs").compile_factors(), default=str))

    assert run_forked(in_child) is None
    factors = json.loads(result.read_text())
    factors.pop("VLLM_OBJECT_STORAGE_SHM_BUFFER_NAME", None)  # random in each process
    return factors


@pytest.mark.parametrize("on", ["0", "1"])
def test_vllm_accepts_the_settings(on):
    os.environ.update(
        VLLM_OVERLAY=on, VLLM_OVERLAY_DISABLE="", VLLM_OVERLAY_ENABLE="", VLLM_OVERLAY_STRICT="0"
    )
    envs = load("vllm.envs")
    validator = envs if hasattr(envs, "validate_environ") else load("vllm.platforms").Platform
    validator.validate_environ(hard_fail=True)
    os.environ["VLLM_OVERLAY_MISSPELT"] = "1"
    with pytest.raises(ValueError, match="MISSPELT"):
        validator.validate_environ(hard_fail=True)


def test_untraced_patches_and_settings_leave_the_key_as_stock_has_it(tmp_path):
    install(tmp_path, toy_patch())
    stock = cache_factors(tmp_path, uninstalled=True)
    assert cache_factors(tmp_path, "shop", VLLM_OVERLAY_STRICT="1", VLLM_OVERLAY_DISABLE="grammar") == stock


def test_a_traced_patch_changes_the_key_only_while_it_is_applied(tmp_path):
    sys.dont_write_bytecode = True
    install(tmp_path, toy_patch(Hook("shop", "traced_fix:fix", traced=True)))
    write_modules(tmp_path, traced_fix=FIX.format(4))
    stock, patched = cache_factors(tmp_path, uninstalled=True), cache_factors(tmp_path, "shop")
    assert patched != stock
    assert cache_factors(tmp_path, "shop") == patched
    assert cache_factors(tmp_path) == stock
    assert cache_factors(tmp_path, "shop", VLLM_OVERLAY_DISABLE="toy") == stock
    write_modules(tmp_path, traced_fix=FIX.format(5))
    assert cache_factors(tmp_path, "shop") not in (stock, patched)


def test_a_traced_patch_steps_aside_if_the_key_cannot_be_changed(tmp_path):
    untraced = toy_patch(Hook("shop", adding(10)), name="untraced")
    install(tmp_path, toy_patch(Hook("shop", adding(1), traced=True)), untraced)
    sys.meta_path.remove(watcher.Finder)
    del load("vllm.envs").compile_factors
    runtime.load_as_plugin()
    assert load("shop").price(0) == 10 and status_of().state == "unrecognised"
