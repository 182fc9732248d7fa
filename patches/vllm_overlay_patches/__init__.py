"""The fixes. Each folder that holds a declaration.py is one patch, and the folder above it is its family."""

import sys
from collections.abc import Sequence
from importlib.util import resolve_name
from typing import Any

from vllm_overlay import Hook as Hook
from vllm_overlay import Patch
from vllm_overlay import When as When

_ISSUE = "https://github.com/vllm-project/vllm/issues/{}"


def declare(hooks: Sequence[Hook], issues: Sequence[int] = (), rig: str = "prepare", **stated: Any) -> Patch:
    """Fills in what follows from the caller's folder. A hook names its fix relative to that.

    `issues` are numbers in vLLM's tracker, and `rig` is the function of `stand_ins` that its cases need.
    """
    package = sys._getframe(1).f_globals["__package__"]
    for hook in hooks:  # in place, since making each anew would slow `import vllm`
        vars(hook)["fix"] = resolve_name(str(hook.fix), package)
    return Patch(
        family=package.split(".")[1].replace("_", "-"),
        hooks=hooks,
        upstream=(*map(_ISSUE.format, issues), *stated.pop("upstream", ())),
        reproduction=f"{package}.reproduction:CASES",
        preload=f"{__name__}.stand_ins:{rig}",
        **stated,
    )
