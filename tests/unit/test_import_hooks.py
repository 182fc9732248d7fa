"""A patch reaches its target however and whenever that is imported."""

import importlib
import importlib.util
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import vllm_overlay_watcher as watcher
from tests.support.packages import SHOP, adding, install, load, status_of, toy_patch, write_modules
from vllm_overlay import Hook, edits, runtime
from vllm_overlay.proof.forking import run_forked

pytestmark = pytest.mark.activated


def test_a_target_imported_after_vllm(tmp_path):
    install(tmp_path, toy_patch())
    load("vllm")
    assert status_of().state == "waiting" and "shop" not in sys.modules
    assert load("shop").price(0) == 1 and status_of().state == "applied"


def test_a_target_imported_before_vllm_even_by_name(tmp_path):
    install(tmp_path, toy_patch())
    write_modules(tmp_path, customer="from shop import price as cost")
    customer = load("customer")
    assert customer.cost(0) == 0, "a process without vLLM is never patched"
    load("vllm")
    assert customer.cost(0) == load("shop").price(0) == 1


def test_a_name_taken_during_a_circular_import(tmp_path):
    install(tmp_path, toy_patch())
    write_modules(tmp_path, shop=SHOP + "import customer", customer="from shop import price")
    assert load("vllm", "shop", "customer").price(0) == 1


def test_a_fix_that_imported_the_original_keeps_it(tmp_path):
    install(tmp_path, toy_patch(Hook("shop", "doubling:fix")))
    source = "from shop import price\ndef fix(target): target.replace('price', lambda n: 2 * price(n))"
    write_modules(tmp_path, doubling=source)
    assert load("vllm", "shop").price(2) == 4


def test_activating_again_changes_nothing(tmp_path):
    install(tmp_path, toy_patch())
    shop = load("vllm", "shop")
    for route in ("pth", "sitecustomize"):
        watcher.install(route)
        runtime.load_as_plugin()
    assert shop.price(0) == 1 and sys.meta_path.count(watcher.Finder) == 1


def test_a_reloaded_target_is_patched_once(tmp_path):
    install(tmp_path, toy_patch())
    assert importlib.reload(load("vllm", "shop")).price(0) == 1
    del sys.modules["shop"]
    assert load("shop").price(0) == 1


def test_the_target_keeps_its_own_loader_and_its_own_errors(tmp_path):
    install(tmp_path, toy_patch())
    write_modules(tmp_path, shop="raise KeyError('its own')")
    with pytest.raises(KeyError, match="its own"):
        load("vllm", "shop")
    write_modules(tmp_path, shop=SHOP)
    shop = load("shop")
    assert shop.price(0) == 1
    assert type(shop.__loader__) is type(shop.__spec__.loader) is type(load("depot").__loader__)


@pytest.mark.parametrize("position", [0, 1])
def test_another_import_hook_that_also_searches_again(tmp_path, position):
    install(tmp_path, toy_patch())
    asked = []

    class Tracer:
        def find_spec(self, name, path=None, target=None):
            if name == "shop" and not asked:
                asked.append(name)
                return importlib.util.find_spec(name)

    sys.meta_path.insert(position, Tracer())
    assert load("vllm", "shop").price(0) == 1 and asked


def test_threads_that_import_and_activate_at_once_patch_once(tmp_path):
    def slowly(target):
        time.sleep(0.2)
        adding(1)(target)

    install(tmp_path, toy_patch(Hook("shop", slowly), Hook("depot", slowly)))
    load("vllm")
    start = threading.Barrier(9)

    def work(name):
        start.wait(30)
        return load(name).price(0) if name else runtime.load_as_plugin()

    with ThreadPoolExecutor(9) as pool:
        assert list(pool.map(work, ["shop", "depot", None] * 3)) == [1, 1, None] * 3
    assert load("shop").price(0) == load("depot").price(0) == 1


def test_a_child_forked_while_another_thread_holds_the_lock_can_still_patch(tmp_path):
    install(tmp_path, toy_patch(Hook("shop", adding(1)), Hook("depot", adding(1))))
    load("vllm", "shop")
    held = threading.Event()

    def hold():
        with edits.lock:
            held.set()
            time.sleep(0.3)

    def in_child():
        assert load("shop").price(0) == load("depot").price(0) == 1

    threading.Thread(target=hold).start()
    held.wait(30)
    assert run_forked(in_child, timeout=30) is None


def test_settings_that_arrive_after_the_import_are_followed(tmp_path):
    install(tmp_path, toy_patch(), toy_patch(Hook("shop", adding(10)), name="extra", opt_in=True))
    shop = load("vllm", "shop")
    assert shop.price(0) == 1
    os.environ.update(VLLM_OVERLAY_DISABLE="toy", VLLM_OVERLAY_ENABLE="extra")
    runtime.load_as_plugin()
    assert shop.price(0) == 10
    os.environ["VLLM_OVERLAY"] = "0"
    runtime.load_as_plugin()
    assert shop.price(0) == 0
