"""A flat wrapper does what the steps would have done, and enters only those that have work."""

import inspect
import random
import traceback
from types import ModuleType

import pytest
import wrapt

from vllm_overlay import Target, attached, edits, steps
from vllm_overlay.shortcuts import on_error, only_if

TILL = """
class Till:
    def ring(self, sale, note=""):
        if self.jams:
            raise OSError(self.jams.pop())
        self.log.append(("stock", sale, note))
        return sale
"""


@pytest.fixture
def till():
    module = ModuleType("shop")
    exec(TILL, vars(module))
    made = module.Till()
    made.module, made.log, made.jams, made.awake = module, [], [], set()
    return made


def join(till, kind, step, order=0):
    (target := Target(till.module)).join("Till.ring", kind, step, order, watch=False)
    edits.commit(target.edits)
    return target.edits


def a_step(kind, name, is_marked):
    def around(proceed, till, sale):
        return name + proceed(sale=sale + name) if name in till.awake else proceed()

    def before(till, sale):
        till.log += [(name, sale)] * (name in till.awake)

    def after(result, till):
        return result + name if name in till.awake else None

    step = (around, before, after)[kind]
    return only_if(f"{name!r} in till.awake")(step) if is_marked else step


@pytest.mark.parametrize("seed", range(40))
def test_conditions_change_no_result_however_steps_come_and_go(till, seed):
    def history(with_conditions):
        chance, made, results = random.Random(seed), {}, []
        for name in chance.choices("abcdef", k=20):
            kind, is_marked = chance.randrange(3), chance.random() < 0.8 and with_conditions
            if name in made:
                assert edits.undo(made.pop(name)) == []
            else:
                made[name] = join(till, kind, a_step(kind, name, is_marked), ord(name))
            till.awake, till.log = set(chance.sample("abcdef", chance.randrange(4))), []
            results += till.ring("x"), till.ring("y", note="n"), till.ring(sale="z"), till.log
        for each in made.values():
            edits.undo(each)
        return results

    assert history(True) == history(False)


def a_gate(condition="sale == 'due'"):
    return only_if(condition)(lambda proceed, _, sale: proceed(sale=sale.upper()))


def parameters_of_the_wrapper(till):
    return inspect.getargs(type(till).ring.__code__).args


def test_steps_around_a_plain_function_get_a_wrapper_with_its_parameters(till):
    join(till, steps.AROUND, a_gate())
    assert parameters_of_the_wrapper(till) == ["self", "sale", "note"]
    for sale in ("idle", "due"):
        till.ring(sale), till.ring(sale, "n"), till.ring(note="k", sale=sale)
    assert till.log == [("stock", sale, note) for sale in ("idle", "DUE") for note in ("", "n", "k")]
    with pytest.raises(TypeError, match=r"Till.ring\(\) missing 1 required positional argument: 'sale'"):
        till.ring()


def test_a_gate_lets_a_step_through_if_its_condition_meets_a_missing_attribute(till):
    join(till, steps.AROUND, a_gate("sale.is_due"))
    assert till.ring("x") == "X" and parameters_of_the_wrapper(till)


@pytest.mark.parametrize("kind", range(3))
def test_a_gate_does_not_keep_out_a_step_that_joins_later(till, kind):
    join(till, steps.AROUND, a_gate())
    later, till.awake = join(till, kind, a_step(kind, "a", False), order=1), {"a"}
    assert (till.ring("x"), till.log) != ("x", [("stock", "x", "")])
    edits.undo(later)
    assert till.ring("x") == "x" and parameters_of_the_wrapper(till)


@pytest.mark.parametrize(
    "parameters", ["sale, *note", "sale, **note", "sale, *, note=1", "sale, original=1", "sale, is_wanted=1"]
)
def test_a_gate_does_not_change_what_other_functions_are_given(till, parameters):
    exec(f"def ring(self, {parameters}): return locals()", names := {})
    type(till).ring = names["ring"]
    join(till, steps.AROUND, a_gate())
    assert till.ring("x") == names["ring"](till, "x") and till.ring("due") == names["ring"](till, "DUE")


def test_a_condition_changes_no_argument(till):
    join(till, steps.AROUND, a_gate("(note := sale) == 'due'"))
    till.ring("x")
    assert till.log == [("stock", "x", "")]


def test_a_step_is_entered_only_for_work_or_to_make_its_state(till):
    class Receipts(list):
        _overlay_as = "_overlay_receipts"

    @only_if("till._overlay_receipts")
    def tear_off(till):
        entered.append(list(attached(till, Receipts)))

    entered = []
    join(till, steps.BEFORE, tear_off)
    till.ring("first"), till.ring("idle")
    attached(till, Receipts).append(1)
    till.ring("due")
    assert entered == [[], [1]]


def test_a_flat_wrapper_is_rewritten_beneath_another_tools(till):
    first = join(till, steps.AFTER, a_step(steps.AFTER, "a", True))
    wrapt.wrap_function_wrapper(till.module, "Till.ring", lambda stock, _, args, kwargs: stock(*args) + "!")
    join(till, steps.AFTER, a_step(steps.AFTER, "b", True), order=1)
    till.awake = set("ab")
    assert till.ring("x") == "xab!"
    edits.undo(first)
    assert till.ring("x") == "xb!"


@pytest.mark.parametrize("by_keyword", [False, True])
def test_a_call_is_made_again_while_its_errors_are_mended(till, by_keyword):
    def ring():
        return till.ring(sale="x") if by_keyword else till.ring("x")

    join(till, steps.AROUND, on_error(lambda error, till, sale: str(error) == "paper"))
    till.jams = ["paper", "paper"]
    assert ring() == "x" and not till.jams
    for jams in (["fire"], ["fire", "paper"]):
        till.jams = jams
        with pytest.raises(OSError, match="fire") as raised:
            ring()
        assert raised.value.__context__ is None


@pytest.mark.parametrize("is_marked", [False, True])
def test_the_stack_shows_a_call_that_has_a_step_still_to_come(till, is_marked):
    def awaiting(step):
        frames = traceback.walk_stack(inspect.currentframe())
        return [found for frame, _ in frames if (found := steps.call_awaiting(step, frame))]

    joined, other = (a_step(steps.AFTER, name, is_marked) for name in "ab")
    join(till, steps.AFTER, joined)
    join(till, steps.BEFORE, lambda: till.log.extend([awaiting(joined), awaiting(other)]))
    till.ring("x")
    assert till.log[:2] == [[(till, "x")], []] and awaiting(joined) == []
