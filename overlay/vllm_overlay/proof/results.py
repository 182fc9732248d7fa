"""What each side saw, and what that means for a patch."""

from dataclasses import dataclass, field
from enum import Enum


class Outcome(str, Enum):
    FAULT = "fault"
    CLEAN = "clean"
    ERROR = "error"


class Verdict(str, Enum):
    FIXED = "fixed"
    NOT_AFFECTED = "not affected"
    STILL_BROKEN = "STILL BROKEN"
    COULD_NOT_RUN = "could not run"


@dataclass(frozen=True)
class Observation:
    case: str
    outcome: Outcome
    detail: str = ""
    stand_in: str | None = None
    patch_state: str = ""
    """The patch's state and reason in the case's process, unless it was applied."""
    log: str = ""
    """The end of what a case that was not clean printed, and the traceback behind it."""


@dataclass
class SideReport:
    observations: list[Observation] = field(default_factory=list)
    error: str | None = None
    """Why the cases did not all run."""

    def having(self, outcome: Outcome) -> list[Observation]:
        return [each for each in self.observations if each.outcome is outcome]


@dataclass(frozen=True)
class Proof:
    name: str
    stock: SideReport
    patched: SideReport
    switched_on_for_the_run: bool = False

    @property
    def verdict(self) -> Verdict:
        return self._judge()[0]

    @property
    def reason(self) -> str:
        return self._judge()[1]

    @property
    def passed(self) -> bool:
        return self.verdict in (Verdict.FIXED, Verdict.NOT_AFFECTED)

    @property
    def stand_ins(self) -> list[str]:
        observations = (*self.stock.observations, *self.patched.observations)
        return list(dict.fromkeys(each.stand_in for each in observations if each.stand_in))

    def _judge(self) -> tuple[Verdict, str]:
        if remaining := self.patched.having(Outcome.FAULT):
            first = remaining[0]
            state = f" (the patch is {first.patch_state})" if first.patch_state else ""
            return Verdict.STILL_BROKEN, f"{first.case}: {first.detail}{state}"
        for side, report in (("stock", self.stock), ("patched", self.patched)):
            if report.error:
                return Verdict.COULD_NOT_RUN, f"{side}: {report.error}"
            if errors := report.having(Outcome.ERROR):
                return Verdict.COULD_NOT_RUN, f"{side}, {errors[0].case}: {errors[0].detail}"
        cases = [each.case for each in self.stock.observations]
        if not cases or cases != [each.case for each in self.patched.observations]:
            return Verdict.COULD_NOT_RUN, "the two sides did not run the same cases"
        if faults := self.stock.having(Outcome.FAULT):
            return Verdict.FIXED, f"stock fails {len(faults)} of {len(cases)} cases, patched none"
        return Verdict.NOT_AFFECTED, f"stock fails 0 of {len(cases)} cases"
