"""Every examination of vLLM's code that decides whether a patch applies.

A probe answers `fixed` only if it sees the fix. If it sees neither the fault nor the fix it answers
`unknown`, and on a release that is declared to have the fault the patch is then `unrecognised`.
"""

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import NamedTuple

from vllm_overlay import NotFound, NotNeeded, Target


class Finding(Enum):
    FAULTY = "faulty"
    FIXED = "fixed"
    UNKNOWN = "unknown"


def finding(*, faulty: object = True, fixed: object = False) -> Finding:
    """Leave out `faulty` where any code that lacks the fix has the fault."""
    return Finding.FIXED if fixed else Finding.FAULTY if faulty else Finding.UNKNOWN


class Probe(NamedTuple):
    reason_if_fixed: str
    examine: Callable[[Target], Finding]

    def require(self, target: Target) -> None:
        """Returns if vLLM has the fault. Otherwise it raises, and the hook is skipped."""
        found = self.examine(target)
        if found is Finding.FIXED:
            raise NotNeeded(self.reason_if_fixed)
        if found is Finding.UNKNOWN:
            name, module = self.examine.__name__, target.module.__name__
            raise NotFound(f"the probe {name} finds neither the fault nor its fix for {module}")

    def is_faulty(self, target: Target) -> bool:
        return self.examine(target) is Finding.FAULTY


def probe(reason_if_fixed: str = "") -> Callable[[Callable[[Target], Finding]], Probe]:
    """Makes a probe of a function, which is named for the fault that it looks for."""
    return partial(Probe, reason_if_fixed)
