"""Holds what the stock and the patched process each saw, and judges a patch by the difference."""

from dataclasses import dataclass, field
from enum import Enum


class Outcome(str, Enum):
    FAULT = "fault"
    CLEAN = "clean"
    ERROR = "error"
    CLEARER_ERROR = "clearer error"
    NOT_TRIED = "not tried"


class Verdict(str, Enum):
    FIXED = "fixed"
    NOT_AFFECTED = "not affected"
    STILL_BROKEN = "STILL BROKEN"
    COULD_NOT_RUN = "could not run"
    CLEARER_ERROR = "clearer error"
    WORKS = "works"
    NOT_TRIED = "not tried"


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
    expected_on_stock: bool = False
    """This release is declared to have the fault."""
    controlled: bool = False
    """The case has a healthy control, and that passed."""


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
    is_feature: bool = False

    @property
    def verdict(self) -> Verdict:
        return self._judge()[0]

    @property
    def reason(self) -> str:
        return self._judge()[1]

    @property
    def passed(self) -> bool:
        return self.verdict not in (Verdict.STILL_BROKEN, Verdict.COULD_NOT_RUN)

    @property
    def not_tried(self) -> dict[str, str]:
        """The cases that either side could not play, and why."""
        skipped = (each for side in (self.patched, self.stock) for each in side.having(Outcome.NOT_TRIED))
        return {each.case: each.detail for each in skipped}

    @property
    def unexpected(self) -> list[str]:
        """The cases in which stock contradicts the declared releases: a stale case, or a vendor's change."""
        return [
            each.case
            for each in self.stock.observations
            if each.outcome is not Outcome.ERROR and each.expected_on_stock != (each.outcome is Outcome.FAULT)
        ]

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
        return self._compare(list(zip(self.stock.observations, self.patched.observations, strict=True)))

    def _compare(self, pairs: list[tuple[Observation, Observation]]) -> tuple[Verdict, str]:
        for stock, patched in pairs:
            if stock.outcome is Outcome.CLEAN and patched.outcome is Outcome.CLEARER_ERROR:
                return (
                    Verdict.STILL_BROKEN,
                    f"{patched.case}: it fails, and stock serves it: {patched.detail}",
                )
            if stock.outcome is Outcome.FAULT and patched.outcome is Outcome.NOT_TRIED:
                return Verdict.COULD_NOT_RUN, f"patched, {patched.case}: {patched.detail}"
        tried = [pair for pair in pairs if pair[0].case not in self.not_tried]
        if not tried:
            return Verdict.NOT_TRIED, next(iter(self.not_tried.values()))
        after = [patched.outcome for stock, patched in tried if stock.outcome is Outcome.FAULT]
        clearer = after.count(Outcome.CLEARER_ERROR)
        evidence = f"stock fails {len(after)} of {len(tried)} cases"
        if not after:
            verdict = Verdict.NOT_AFFECTED
        elif clearer == len(after):
            verdict, evidence = Verdict.CLEARER_ERROR, f"{evidence}; patched, they end in a clear error"
        elif self.is_feature:
            verdict, evidence = Verdict.WORKS, "a feature that stock does not have"
        elif clearer:
            verdict = Verdict.FIXED
            evidence = f"{evidence}; patched, only a clearer error in {clearer} of them"
        else:
            verdict, evidence = Verdict.FIXED, f"{evidence}, patched none"
        return verdict, evidence + f"; {len(self.not_tried)} not tried" * bool(self.not_tried)
