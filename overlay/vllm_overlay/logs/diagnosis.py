"""Which declared faults a log's symptoms point to."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from vllm_overlay.entry_points import entry_points
from vllm_overlay.errors import CONTAINED, describe
from vllm_overlay.logs.scan import Findings, Sighting
from vllm_overlay.logs.tracebacks import Quote
from vllm_overlay.messages import warn_once
from vllm_overlay.patch import Patch
from vllm_overlay.versions import parse_release

GROUP = "vllm_overlay.foreign_faults"


@dataclass(frozen=True, kw_only=True)
class ForeignFault:
    """A fault of another program that looks like one of vLLM's, and that no patch can reach."""

    name: str
    summary: str
    symptoms: Sequence[str]
    """All of them, in this order."""
    remedy: str


@dataclass(frozen=True)
class Diagnosis:
    fault: Patch | ForeignFault
    quote: Quote
    vllm: str | None = None
    applies: bool | None = None
    """Whether the patch is declared for that vLLM. None if the log does not settle it."""


def foreign_faults() -> list[ForeignFault]:
    faults: list[ForeignFault] = []
    for entry in entry_points(GROUP):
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
            diagnoses.append(_of_patch(patch, max(seen, key=lambda each: each.quote.line), findings))
    # Faults can share a symptom, and then the version may tell them apart.
    explained = {each.quote for each in diagnoses if each.applies}
    likely = [each for each in diagnoses if each.applies is not False or each.quote not in explained]
    return sorted(likely, key=lambda each: -each.quote.line)


def _shows(findings: Findings, fault: ForeignFault) -> bool:
    if findings.vllm or not all(symptom in findings.last for symptom in fault.symptoms):
        return False
    steps = pairwise(fault.symptoms)
    return all(findings.first_line[earlier] <= findings.last[later].quote.line for earlier, later in steps)


def _of_patch(patch: Patch, sighting: Sighting, findings: Findings) -> Diagnosis:
    version = sighting.vllm or findings.vllm
    if version is None or parse_release(version) is None:
        return Diagnosis(patch, sighting.quote, version)
    # A vendor's build may hold code that is newer or older than its number.
    modified = re.search(r"dev|\+g[0-9a-f]{6}", version)
    return Diagnosis(patch, sighting.quote, version, patch.affects(version) or (None if modified else False))
