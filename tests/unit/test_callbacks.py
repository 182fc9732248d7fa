"""Callbacks before, after and around a function: their order, their arguments, and other tools' wrappers."""

import asyncio
import dataclasses
import inspect
import random
import threading
from types import ModuleType

import pytest
import wrapt

from vllm_overlay import Target, Unrecognised, attached, edits
from vllm_overlay_patches.hook_points import HookPoint, InstanceHookPoint

BANK = """
class Bank:
    def pay(self, payee, amount=1, *more, urgent=False, **rest):
        return self, payee, amount, more, urgent, rest

    @staticmethod
    def rate(payee):
        return payee

    @classmethod
    def branch(cls, payee):
        return cls, payee

    async def post(self, payee):
        return payee
"""


@pytest.fixture
def bank():
    module = ModuleType("bank")
    exec(BANK, vars(module))
    return module


def patched(module, fix, patch=""):
    fix(target := Target(module, patch=patch))
    edits.commit(target.edits)
    return target.edits


def traced(module, path, seen):
    def record(wrapped, instance, args, kwargs):
        seen.append((instance, args))
        return wrapped(*args, **kwargs)

    wrapt.wrap_function_wrapper(module, path, record)


@pytest.mark.parametrize(
    ("args", "kwargs", "read"),
    [
        (("ann",), {}, (1, False)),
        (("ann", 5, "memo"), {"urgent": True}, (5, True)),
        ((), {"amount": 5, "payee": "ann", "added_later": 1}, (5, False)),
    ],
)
def test_a_callback_reads_what_it_names_and_the_function_gets_everything(bank, args, kwargs, read):
    one, seen = bank.Bank(), []
    expected = one.pay(*args, **kwargs)
    patched(
        bank, lambda t: t.before("Bank.pay", lambda own, amount, urgent: seen.append((own, amount, urgent)))
    )
    assert one.pay(*args, **kwargs) == expected and seen == [(one, *read)]


@pytest.mark.parametrize(("args", "kwargs"), [(("ann", 5), {}), (("ann",), {"amount": 5})])
def test_a_callback_changes_an_argument_wherever_it_came(bank, args, kwargs):
    patched(bank, lambda t: t.around("Bank.pay", lambda proceed, _, amount: proceed(amount=2 * amount)))
    assert bank.Bank().pay(*args, **kwargs, note="kept")[1:] == ("ann", 10, (), False, {"note": "kept"})


def test_a_missing_parameter_is_unrecognised_unless_the_callback_has_a_default(bank):
    with pytest.raises(Unrecognised, match=r"bank.Bank.rate takes \(payee\), and no currency"):
        Target(bank).before("Bank.rate", lambda currency: None)
    patched(bank, lambda t: t.after("Bank.rate", lambda result, currency="EUR": result + currency))
    assert bank.Bank.rate("1 ") == "1 EUR"


def test_a_callback_after_keeps_the_result_by_returning_none(bank):
    patched(bank, lambda t: t.after("Bank.rate", lambda result: 0 if result > 5 else None))
    assert (bank.Bank.rate(3), bank.Bank.rate(9)) == (3, 0)


def test_a_coroutine_function_stays_one(bank):
    patched(bank, lambda t: t.around("Bank.post", lambda proceed, _, payee: proceed(payee=payee.upper())))
    assert inspect.iscoroutinefunction(bank.Bank.post) and asyncio.run(bank.Bank().post("ann")) == "ANN"


@pytest.mark.parametrize("seed", range(10))
def test_a_hook_point_is_wrapped_once_and_keeps_its_order_however_callbacks_come_and_go(bank, seed):
    point, stock, chooser = HookPoint("Bank.rate", order=tuple("abc")), bank.Bank.rate, random.Random(seed)

    def adding(name):
        return patched(bank, lambda t: point.around(t, lambda proceed: name + proceed()), patch=name)

    made = {name: adding(name) for name in chooser.sample("abcd", 4)}
    for name in chooser.sample("abcd", 4):
        assert bank.Bank.rate("") == "".join(sorted(made)) and bank.Bank.rate.__wrapped__ is stock
        assert edits.undo(made.pop(name)) == []
    assert bank.Bank.rate is stock


@pytest.mark.parametrize("method", ["pay", "rate", "branch"])
@pytest.mark.parametrize("by_wrap", [False, True])
def test_between_two_wrapt_wrappers_both_see_the_instance(bank, method, by_wrap):
    one, path, seen, ran = bank.Bank(), f"Bank.{method}", [], []
    expected = getattr(one, method)("ann")
    traced(bank, path, seen)
    getattr(one, method)("ann")
    if by_wrap:
        patched(bank, lambda t: t.wrap(path, lambda stock: lambda *args: ran.append(1) or stock(*args)))
    else:
        patched(bank, lambda t: t.before(path, lambda: ran.append(1)))
    traced(bank, path, seen)
    assert getattr(one, method)("ann") == expected and ran == [1]
    assert seen == seen[:1] * 3


def test_callbacks_come_and_go_beneath_another_tools_wrapper(bank):
    first = patched(bank, lambda t: t.after("Bank.rate", lambda result: result + "a", order=1))
    traced(bank, "Bank.rate", seen := [])
    theirs = vars(bank.Bank)["rate"]
    second = patched(bank, lambda t: t.after("Bank.rate", lambda result: result + "b"))
    assert bank.Bank.rate("") == "ba" and vars(bank.Bank)["rate"] is theirs
    assert edits.undo(first) == edits.undo(second) == []
    assert bank.Bank.rate("") == "" and len(seen) == 2


def test_state_belongs_to_its_owner(bank):
    one, other = bank.Bank(), bank.Bank()
    attached(one, list).append(1)
    assert (attached(one, list), attached(other, list), attached(one, set, "a")) == ([1], [], {"a"})


def test_state_is_kept_on_an_owner_that_sets_attributes_in_its_own_way():
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        pass

    class Forwarding:
        def __getattr__(self, name):
            return getattr(frozen, name)

    frozen = Frozen()
    for number, owner in enumerate((frozen, Forwarding(), threading.local())):
        attached(owner, list).append(number)
        assert attached(owner, list) == [number]


def is_large(_, amount):
    return amount > 5


def test_a_condition_spares_the_callback_wherever_the_argument_came(bank):
    patched(bank, lambda t: t.around("Bank.pay", lambda proceed: "held", when=is_large))
    pay = bank.Bank().pay
    assert pay("ann", 9) == pay("ann", amount=9) == "held"
    assert (pay("ann", 5)[2], pay("ann", amount=5)[2], pay("ann")[2]) == (5, 5, 1)


def test_one_patchs_condition_does_not_silence_another_patch(bank):
    seen = []
    patched(bank, lambda t: t.around("Bank.pay", lambda proceed: proceed(), when=is_large))
    other = patched(bank, lambda t: t.before("Bank.pay", lambda _, amount: seen.append(amount)))
    bank.Bank().pay("ann", 1)
    assert seen == [1] and edits.undo(other) == []


def test_an_instance_hook_point_wraps_one_object_once_and_is_undone_like_any_other(bank):
    class Plugins(bank.Bank):
        def pay(self, payee, amount=1):
            return payee

    point, stock = InstanceHookPoint("Bank.pay", order=("a", "b")), bank.Bank.pay
    made = {
        name: patched(bank, lambda t, name=name: point.after(t, lambda result: result + name), patch=name)
        for name in "ba"
    }
    one, other = Plugins(), Plugins()
    for _ in range(2000):
        point.attach(one)
    assert (one.pay(""), other.pay(""), bank.Bank.pay) == ("ab", "", stock)
    assert edits.undo(made["a"]) == [] and one.pay("") == "b"
    point.detach(one)
    assert "pay" not in vars(one)


def test_an_instance_hook_point_is_unrecognised_without_its_method(bank):
    with pytest.raises(Unrecognised, match=r"bank has no Bank\.lend"):
        InstanceHookPoint("Bank.lend").before(Target(bank), lambda: None)
