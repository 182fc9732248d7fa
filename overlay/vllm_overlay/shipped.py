"""The data files that packages of patches ship beside them."""

import contextlib
from collections.abc import Callable
from importlib import resources
from importlib.metadata import entry_points
from typing import TypeVar

from vllm_overlay.discovery import GROUP
from vllm_overlay.errors import CONTAINED

_Content = TypeVar("_Content")


def shipped(file: str, parse: Callable[[bytes], _Content]) -> list[_Content]:
    """Parses the file from each package that has it and can be read."""
    found = []
    for package in sorted({entry.module.partition(".")[0] for entry in entry_points(group=GROUP)}):
        with contextlib.suppress(*CONTAINED):
            found.append(parse((resources.files(package) / file).read_bytes()))
    return found
