"""Decides which declared faults a log's symptoms point to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from itertools import pairwise

from vllm_overlay.errors import CONTAINED, describe
from vllm_overlay.logs.scan import Findings, Sighting
from vllm_overlay.logs.tracebacks import Quote
from vllm_overlay.messages import warn_once
from vllm_overlay.patch import Patch
from vllm_overlay.versions import is_modified, parse_release

GROUP = "vllm_overlay.foreign_faults"


@dataclass(frozen=True, kw_only=True)
class ForeignFault:
    """A fault of another program that looks like one of vLLM's, and that no patch can reach."""

    name: str
    summary: str
    symptoms: Sequence[str]
    """All of these must appear, in this order."""
    remedy: str


@dataclass(frozen=True)
class Diagnosis:
    fault: Patch | ForeignFault
    quote: Quote
    vllm: str | None = None
    applies: bool | None = None
    """Whether the patch is declared for that vLLM. None if the log does not settle it."""
    matters: bool | None = None
    """Whether the log's configuration is one that can meet the fault."""
    in_force: bool = False


def foreign_faults() -> list[ForeignFault]:
    faults: list[ForeignFault] = []
    for entry in entry_points(group=GROUP):
        try:
            faults += entry.load()
        except CONTAINED as error:
            warn_once(f"{entry.value} could not be loaded: {describe(error)}")
    return faults


def diagnose(
    findings: Findings, patches: Iterable[Patch], foreign: Iterable[ForeignFault]
) -> list[Diagnosis]:
    """The fault seen last comes first, since a log ends with what ended the server."""
    shown = [fault for fault in foreign if _shows(findings, fault)]
    accounted_for = {symptom for fault in shown for symptom in fault.symptoms}
    diagnoses = [Diagnosis(fault, findings.last[fault.symptoms[-1]].quote) for fault in shown]
    for patch in patches:
        seen = [
            findings.last[each] for each in patch.symptoms if each in findings.last.keys() - accounted_for
        ]
        if seen:
            diagnosis = _of_patch(patch, max(seen, key=lambda each: each.quote.line), findings)
            was_dealt_with = diagnosis.in_force and not is_in_the_cause(diagnosis, findings)
            if diagnosis.matters is not False and not was_dealt_with:
                diagnoses.append(diagnosis)
    # Faults can share a symptom, and then the version may tell them apart.
    explained = {each.quote for each in diagnoses if each.applies}
    likely = [each for each in diagnoses if each.applies is not False or each.quote not in explained]
    return sorted(likely, key=lambda each: (-each.quote.line, not each.matters))


def is_in_the_cause(diagnosis: Diagnosis, findings: Findings) -> bool | None:
    """Tells whether its line is part of the first cause or follows from it, or None if there is no cause."""
    return diagnosis.quote.line in findings.first_cause.lines if findings.first_cause else None


def _shows(findings: Findings, fault: ForeignFault) -> bool:
    if findings.vllm or not all(symptom in findings.last for symptom in fault.symptoms):
        return False
    steps = pairwise(fault.symptoms)
    return all(findings.first_line[earlier] <= findings.last[later].quote.line for earlier, later in steps)


def _of_patch(patch: Patch, sighting: Sighting, findings: Findings) -> Diagnosis:
    version, setup = sighting.vllm or findings.vllm, findings.setup_at(sighting.quote.line)
    matters = patch.when.is_met(setup.has) if any(patch.when) else None
    applies = _applies(patch, version)
    return Diagnosis(patch, sighting.quote, version, applies, matters, patch.name in setup.in_force)


def _applies(patch: Patch, version: str | None) -> bool | None:
    if version is None or parse_release(version) is None:
        return None
    return patch.affects(version) or (None if is_modified(version) else False)
