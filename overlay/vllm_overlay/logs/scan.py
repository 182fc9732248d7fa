"""Finds each symptom in one pass over a log. For speed, only blocks that pass the prefilter are searched."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain

from vllm_overlay.logs import causes, patterns, reports
from vllm_overlay.logs.causes import Cause
from vllm_overlay.logs.lines import as_in_the_file, spelt_out, unwrap, without_colour
from vllm_overlay.logs.prefilter import Prefilter
from vllm_overlay.logs.reading import Block, UnreadableLog
from vllm_overlay.logs.setups import Setup
from vllm_overlay.logs.tracebacks import HEADER, MARKS, ErrorFinder, Quote, innermost_of

_VERSION = rb"(\d+\.\d+(?:[\w.+-]*\w)?)"
_LONGEST_VERSION = 200
_VERSION_LEADS = {
    b"LLM engine (v": b"",
    b"vLLM API server version ": b"",
    b"vLLM server version ": b"",
    "▀▄▀ █  version ".encode(): b"",
    b"u2588  version ": b"",  # the same logo, in JSON
    b"vLLM Version": rb" *: *",  # collect_env
}
_CLIENTS_TEXT = re.compile(rf"(?:{patterns.A_CLIENTS_TEXT})[^\r\n]*".encode())
_VERSIONS = {lead: re.compile(re.escape(lead) + gap + _VERSION) for lead, gap in _VERSION_LEADS.items()}


@dataclass(frozen=True)
class Sighting:
    quote: Quote
    vllm: str | None
    """The version that the log had last named by then."""


@dataclass
class Findings:
    first_line: dict[str, int] = field(default_factory=dict)
    last: dict[str, Sighting] = field(default_factory=dict)
    vllm: str | None = None
    innermost_error: Quote | None = None
    first_cause: Cause | None = None
    contained: list[Cause] = field(default_factory=list)
    has_served: bool = False
    is_incomplete: bool = False
    not_understood: Quote | None = None
    """A line that may tell of an error, in a form that could not be read."""
    setups: list[Setup] = field(default_factory=list)

    def setup_at(self, line: int) -> Setup:
        return next((each for each in reversed(self.setups) if each.line <= line), Setup())


def scan(blocks: Iterable[Block], symptoms: Collection[str]) -> Findings:
    rest = iter(blocks)
    first = next(rest, Block(1, b""))
    if reports.is_one(first):
        return _of_a_report(reports.read(chain([first], rest)), symptoms)
    return _of_a_log(chain([first], rest), symptoms)


def _of_a_report(report: reports.Report, symptoms: Collection[str]) -> Findings:
    found, cause = _of_a_log([report.searchable], symptoms), report.cause
    findings = Findings(found.first_line, found.last, report.vllm, cause.quote, setups=[report.setup])
    if cause.outcome == causes.CONTAINED:
        findings.contained, findings.has_served = [cause], True
    else:
        findings.first_cause = cause
    return findings


def _of_a_log(blocks: Iterable[Block], symptoms: Collection[str]) -> Findings:
    findings, errors = Findings(), ErrorFinder()
    needles = {symptom: _searchable(symptom.encode()) for symptom in symptoms if symptom.strip()}
    prefilter = Prefilter([*needles.values(), *_VERSIONS, HEADER, *MARKS])
    for block in blocks:
        possible = prefilter.possible_in(spelt_out(block.data))
        errors.add(block, has_traceback=HEADER in possible, marks=possible)
        sought = {symptom: needle for symptom, needle in needles.items() if needle in possible}
        leads = possible & _VERSIONS.keys()
        if leads or sought.keys() - findings.first_line.keys():
            _search(block, sought, leads, findings)
        elif sought:
            _search(_from_last_sightings(block, sought.values()), sought, leads, findings)
    parser = errors.parsed()
    findings.innermost_error, findings.first_cause = innermost_of(parser), parser.first_cause()
    findings.contained, findings.has_served = list(parser.timeline.contained), parser.timeline.has_served
    for cause in filter(None, [findings.first_cause, *findings.contained]):
        cause.number_as_in_the_file()
    findings.innermost_error = as_in_the_file(findings.innermost_error)
    findings.setups, findings.not_understood = list(parser.setups), parser.not_understood()
    return findings


def _from_last_sightings(block: Block, needles: Iterable[bytes]) -> Block:
    """A symptom may fill a log, and then the earlier lines of a block add nothing."""
    earliest = max(0, min(map(block.data.rfind, needles)))
    start = block.data.rfind(b"\n", 0, earliest) + 1
    if _CLIENTS_TEXT.search(block.data, start):  # then the last may not count
        return block
    return Block(block.first_line + block.data.count(b"\n", 0, start), block.data[start:])


def _search(saved: Block, needles: dict[str, bytes], leads: set[bytes], findings: Findings) -> None:
    block = Block(saved.first_line, without_colour(saved.data))
    text = _searchable(_CLIENTS_TEXT.sub(b"", block.data))
    for symptom, needle in needles.items():
        if (position := text.rfind(needle)) >= 0:
            if symptom not in findings.first_line:
                findings.first_line[symptom] = block.first_line + text.count(b"\n", 0, text.find(needle))
            quote = _quote(block, text.count(b"\n", position), symptom)
            findings.last[symptom] = Sighting(quote, _version(text, position, leads) or findings.vllm)
    findings.vllm = _version(text, len(text), leads) or findings.vllm


def _searchable(data: bytes) -> bytes:
    """Returns the same text whether or not it was saved as a JSON string. Every line stays a line."""
    return data.replace(b"\\u0027", b"'").replace(b"\\", b"") if b"\\" in data else data


def _quote(block: Block, lines_from_end: int, symptom: str) -> Quote:
    end = len(block.data)
    for _ in range(lines_from_end):
        end = block.data.rfind(b"\n", 0, end)
    physical = block.data[block.data.rfind(b"\n", 0, end) + 1 : end]
    # A file with carriage returns alone is one line, of which only a part is needed.
    physical = next((part for part in physical.split(b"\r") if symptom.encode() in part), physical)
    found = (line.text for _, line in unwrap([(0, physical)]) if symptom in line.text)
    text = next(found, physical.decode(errors="replace"))
    return Quote(block.first_line + block.data.count(b"\n", 0, end), _around(symptom, text.strip()))


def _around(symptom: str, text: str, margin: int = 200) -> str:
    start = max(0, text.find(symptom) - margin)
    end = start + len(symptom) + 2 * margin
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))


def _version(text: bytes, end: int, leads: set[bytes]) -> str | None:
    mentions = [
        found
        for lead in leads
        if (position := text.rfind(lead, 0, end)) >= 0 and (found := _VERSIONS[lead].match(text, position))
    ]
    if not mentions:
        return None
    version = max(mentions, key=lambda mention: mention.start())[1]
    if len(version) > _LONGEST_VERSION:
        raise UnreadableLog(
            f"it names a vLLM version of {len(version)} characters; the limit is {_LONGEST_VERSION}"
        )
    return version.decode()
