"""Looks at vLLM's code, beneath any wrappers. Outside the fakes, only `compat` may use this module."""

import functools
import inspect
import re
from pathlib import Path

from vllm_overlay import Function
from vllm_overlay.modules import locate


def names_used_by(function: Function | None) -> tuple[str, ...]:
    """Returns the attributes and globals that the function uses. Its local variables are not among them."""
    return inspect.unwrap(function).__code__.co_names if function else ()


def mentions(function: Function, name: str) -> bool:
    """Tells whether the function has the name as an attribute, a keyword argument or a string."""
    code = inspect.unwrap(function).__code__
    constants = (each if isinstance(each, tuple) else (each,) for each in code.co_consts)
    return name in code.co_names or any(name in each for each in constants)


def takes(function: Function, parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


@functools.cache
def source_of(module: str) -> str:
    """Reads a module without importing it. The result is empty if it is missing or has no source."""
    file = locate(module) or ""
    return Path(file).read_text(encoding="utf-8") if file.endswith(".py") else ""


def source_matches(module: str, pattern: str) -> bool:
    """Write `\\w+` for a local variable, so that a vendor's renaming does not hide the code."""
    return re.search(pattern, source_of(module)) is not None
