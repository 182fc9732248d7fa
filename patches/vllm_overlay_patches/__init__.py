"""The built-in patches. Each folder with a declaration.py is one patch, and its parent is the family."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import resolve_name
from typing import Any

from vllm_overlay import Hook as Hook
from vllm_overlay import Patch
from vllm_overlay import When as When

_ISSUE = "https://github.com/vllm-project/vllm/issues/{}"


class PatchFolder:
    """The folder of a declaration, given its `__name__`. The family and the reproduction follow from it."""

    def __init__(self, module: str) -> None:
        self._package = module.rpartition(".")[0]

    def declare(
        self, hooks: Sequence[Hook], issues: Sequence[int] = (), fixture: str = "prepare", **stated: Any
    ) -> Patch:
        """`issues` are numbers in vLLM's tracker, and `fixture` is the function of `fakes` for its cases."""
        if obstacle := stated.get("obstacle"):
            stated["obstacle"] = resolve_name(obstacle, self._package)
        return Patch(
            family=self._package.split(".")[1].replace("_", "-"),
            hooks=[replace(hook, fix=resolve_name(str(hook.fix), self._package)) for hook in hooks],
            upstream=(*map(_ISSUE.format, issues), *stated.pop("upstream", ())),
            reproduction=f"{self._package}.reproduction:CASES",
            preload=f"{__name__}.fakes:{fixture}",
            **stated,
        )
