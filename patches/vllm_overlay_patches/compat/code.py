"""What a release's code shows of itself, under whatever wrappers it has."""

import functools
import inspect
from pathlib import Path

from vllm_overlay import Function
from vllm_overlay.modules import locate


def names_used_by(function: Function | None) -> tuple[str, ...]:
    return inspect.unwrap(function).__code__.co_names if function else ()


def mentions(function: Function, name: str) -> bool:
    """As an attribute, a keyword argument, or a string for `getattr`."""
    code = inspect.unwrap(function).__code__
    constants = (each if isinstance(each, tuple) else (each,) for each in code.co_consts)
    return name in code.co_names or any(name in each for each in constants)


def takes(function: Function, parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


@functools.cache
def source_of(module: str) -> str:
    """Empty if there is no such module. It is not imported."""
    file = locate(module) or ""
    return Path(file).read_text(encoding="utf-8") if file.endswith(".py") else ""
