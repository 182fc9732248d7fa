import functools

import pytest

from vllm_overlay.overrides import bypasser


def stock(self): ...


@functools.wraps(stock)
def ours(self): ...


class Base:
    step = ours


class Inheriting(Base): ...


class CallingSuper(Base):
    def step(self):
        super().step()


class Own(Base):
    def step(self): ...


class AboveOwn(CallingSuper, Own): ...


def replaced_with(method):
    return type("Replaced", (), {"step": method})


@pytest.mark.parametrize(
    "running",
    [
        Inheriting,
        CallingSuper,
        replaced_with(functools.wraps(ours)(lambda self: None)),
        replaced_with((lambda kept: lambda self: kept(self))(ours)),
        replaced_with(lambda self: ours(self)),
    ],
)
def test_what_reaches_the_wrapper(running):
    assert bypasser(running, "step", ours) is None


def test_what_does_not():
    restored = replaced_with(stock)
    assert [bypasser(each, "step", ours) for each in (Own, AboveOwn, restored)] == [Own, Own, restored]
