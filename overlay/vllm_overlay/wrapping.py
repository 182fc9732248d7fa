"""Puts a wrapper in the place of any kind of function or method, another tool's wrapper included."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from vllm_overlay.callbacks import CHAIN_ATTRIBUTE, Chain, Function, chain_of
from vllm_overlay.edits import ABSENT


def wrapped(owner: object, name: str, make: Callable[[Function], Function], current: Any) -> object:
    if current is ABSENT:
        current = _inherited(owner, name)
    original = as_function(owner, current)
    wrapper = make(original)
    if not callable(wrapper):
        raise TypeError(f"the wrapper made for {name} is {wrapper!r}, not a function")
    if type(wrapper) is FunctionType and wrapper is not original:
        _disguise(wrapper, original)
    return next((kind(wrapper) for kind in (staticmethod, classmethod) if isinstance(current, kind)), wrapper)


def through(chain: Chain, owner: object, name: str, current: Any) -> object:
    """Returns `current` with the chain's wrapper around it, unless calls already go through that."""
    if current is not ABSENT and chain_of(as_function(owner, current)) is chain:
        return current
    result = wrapped(owner, name, chain.wrap, current)
    chain.wrapper = as_function(owner, result)
    setattr(chain.wrapper, CHAIN_ATTRIBUTE, chain)
    return result


def as_function(owner: object, attribute: Any) -> Any:
    """Returns a callable that takes a method's instance or class as its first argument."""
    if type(attribute) in (staticmethod, classmethod):
        return attribute.__func__
    if not isinstance(owner, type) or type(attribute) is FunctionType or not hasattr(attribute, "__get__"):
        return attribute
    if isinstance(attribute, staticmethod):  # a proxy for one
        return attribute.__get__(None, owner)
    of_class = isinstance(attribute, classmethod)

    def bound(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        # wrapt learns the instance only when it is bound.
        method = attribute.__get__(None, first) if of_class else attribute.__get__(first, type(first))
        return method(*args, **kwargs)

    return _disguise(bound, attribute.__func__ if of_class else attribute)


def _disguise(wrapper: Function, original: Function) -> Function:
    for cache_method in ("cache_clear", "cache_info"):
        if hasattr(original, cache_method):
            setattr(wrapper, cache_method, getattr(original, cache_method))
    return functools.update_wrapper(wrapper, original)


def _inherited(owner: object, name: str) -> object:
    if isinstance(owner, type):
        return next(vars(base)[name] for base in owner.__mro__[1:] if name in vars(base))
    return getattr(owner, name)
