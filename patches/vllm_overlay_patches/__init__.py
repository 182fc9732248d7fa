"""The built-in patches. Each folder with a declaration.py is one patch, and its parent is the family."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import resolve_name
from typing import Any

from vllm_overlay import Hook as Hook
from vllm_overlay import Patch
from vllm_overlay import When as When

_ISSUE = "https://github.com/vllm-project/vllm/issues/{}"


def declare(
    module: str, hooks: Sequence[Hook], issues: Sequence[int] = (), fixture: str = "prepare", **stated: Any
) -> Patch:
    """Fills in what follows from the declaration's `__name__`. A hook names its fix relative to that folder.

    `issues` are numbers in vLLM's tracker. `fixture` is the function of `fakes` that the reproduction needs.
    """
    package = module.rpartition(".")[0]
    return Patch(
        family=package.split(".")[1].replace("_", "-"),
        hooks=[replace(hook, fix=resolve_name(str(hook.fix), package)) for hook in hooks],
        upstream=(*map(_ISSUE.format, issues), *stated.pop("upstream", ())),
        reproduction=f"{package}.reproduction:CASES",
        preload=f"{__name__}.fakes:{fixture}",
        **stated,
    )
