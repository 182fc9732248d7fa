"""What a fix can do to its target, on a module that belongs to the test."""

import functools
import inspect
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import pytest

from tests.support.packages import SHOP, plus
from vllm_overlay import Target, Unrecognised, edits


@pytest.fixture
def shop(monkeypatch):
    module = ModuleType("shop")
    exec(SHOP, vars(module))
    monkeypatch.setitem(sys.modules, "shop", module)
    return module


def wrap(module, path, make):
    target = Target(module)
    target.wrap(path, make)
    edits.commit(target.edits)
    return target.edits


def test_every_kind_of_method_keeps_its_kind(shop):
    wrap(shop, "Till.total", plus(1))
    wrap(shop, "Till.tax", plus(2))
    wrap(shop, "Till.brand", plus("!"))
    till = shop.SelfService()
    assert (till.total(0), till.tax(0), till.brand()) == (1, 2, "SelfService!")


def test_a_wrapper_looks_like_the_original(shop):
    shop.price = functools.cache(shop.price)
    wrap(shop, "price", plus(1))
    assert shop.price(1) == 2 and shop.price.cache_info().misses == 1
    assert shop.price.__name__ == "price" and list(inspect.signature(shop.price).parameters) == ["amount"]


def test_wrapping_an_inherited_method_leaves_the_base_alone(shop):
    made = wrap(shop, "SelfService.total", plus(1))
    assert (shop.Till().total(0), shop.SelfService().total(0)) == (0, 1)
    edits.undo(made)
    assert "total" not in vars(shop.SelfService)


@pytest.mark.parametrize(
    ("ask", "complaint"),
    [
        (lambda target: target.wrap("Till.gone", plus(1)), "shop has no Till.gone"),
        (lambda target: target.wrap("LIMIT", plus(1)), "not a function"),
        (lambda target: target.wrap("Till.total", plus(1), ["self", "sum"]), r"takes \(self, amount\)"),
        (lambda target: target.replace("GONE", 1), "shop has no GONE"),
        (lambda target: target.add("LIMIT", 1), "already has LIMIT"),
    ],
)
def test_a_changed_target_is_unrecognised(shop, ask, complaint):
    with pytest.raises(Unrecognised, match=complaint):
        ask(Target(shop))


@pytest.mark.parametrize(
    "path", ["int.bit_length", "Till.total"], ids=["read-only type", "no wrapper returned"]
)
def test_one_edit_that_cannot_be_made_cancels_the_others(shop, path):
    shop.int = int
    target = Target(shop)
    target.replace("LIMIT", 4)
    target.add("EXTRA", 1)
    target.wrap(path, plus(1) if "int" in path else lambda original: None)
    with pytest.raises(TypeError):
        edits.commit(target.edits)
    assert shop.LIMIT == 3 and not hasattr(shop, "EXTRA")


def test_imported_names_follow_a_function_but_not_a_constant(shop, monkeypatch):
    customer = ModuleType("customer")
    exec("from shop import price as cost, LIMIT", vars(customer))
    monkeypatch.setitem(sys.modules, "customer", customer)
    target = Target(shop)
    target.wrap("price", plus(1))
    target.replace("LIMIT", 4)
    edits.commit(target.edits)
    assert (customer.cost(0), customer.LIMIT) == (1, 3)
    edits.undo(target.edits)
    assert customer.cost(0) == 0


def test_patching_an_imported_name_leaves_its_home_alone(shop):
    customer = ModuleType("customer")
    exec("from shop import price", vars(customer))
    wrap(customer, "price", plus(1))
    assert (customer.price(0), shop.price(0)) == (1, 0)


@pytest.mark.parametrize("seed", range(20))
def test_stacked_edits_come_off_in_any_order(shop, seed):
    stock = shop.price
    layers = {letter: wrap(shop, "price", plus(letter)) for letter in "abcde"}
    for letter in random.Random(seed).sample(list(layers), len(layers)):
        assert edits.undo(layers.pop(letter)) == []
        assert shop.price("") == "".join(layers)
    assert shop.price is stock


def test_undoing_never_drops_a_strangers_wrapper(shop):
    made = wrap(shop, "price", plus(1))
    shop.price = plus(10)(shop.price)
    assert edits.undo(made) == ["price"] and shop.price(0) == 11


def test_an_edit_made_meanwhile_by_another_thread_is_not_lost(shop):
    rivals = [lambda: wrap(shop, "price", plus(10))]

    def interrupted(original):
        with ThreadPoolExecutor(1) as pool:
            while rivals:
                pool.submit(rivals.pop()).result(30)
        return plus(1)(original)

    wrap(shop, "price", interrupted)
    assert shop.price(0) == 11
