"""Some Pythons end a decorator at its first ")", and take a later lambda in it for the function."""

import inspect
import tokenize
from typing import Any

from vllm_overlay import Target, Unrecognised
from vllm_overlay_patches.compat.probes import startup as probes


def read_whole_kernels(target: Target) -> None:
    probes.cuts_decorated_source_short.require(target)
    if target.get("inspect") is not inspect:
        raise Unrecognised(f"{target.module.__name__} does not use the standard inspect module")
    target.replace("inspect", _InspectForTriton())


class _InspectForTriton:
    """Only Triton sees this. The standard module stays as it is."""

    def __getattr__(self, name: str) -> Any:
        return getattr(inspect, name)

    def getsource(self, function: Any) -> str:
        return "".join(self.getsourcelines(function)[0])

    def getsourcelines(self, function: Any) -> tuple[list[str], int]:
        found, first_line = inspect.getsourcelines(function)
        if not (inspect.isfunction(function) and found and found[0].lstrip().startswith("@")):
            return found, first_line
        lines = inspect.findsource(inspect.unwrap(function))[0][first_line - 1 :]
        decorators = _lines_before_def(lines)
        return [*lines[:decorators], *inspect.getblock(lines[decorators:])], first_line


def _lines_before_def(lines: list[str]) -> int:
    """No expression can hold the keyword `def`, so the first one ends the decorators."""
    tokens = tokenize.generate_tokens(iter(lines).__next__)
    return next((token.start[0] - 1 for token in tokens if token[:2] == (tokenize.NAME, "def")), 0)
