"""Writes docs/advisories.md from the record of advisories and the sweep's verdicts."""

import itertools
import sys
from collections import Counter
from typing import TYPE_CHECKING

import sweep_record
from environments import PROJECT

if TYPE_CHECKING:
    from vllm_overlay.advisories.findings import Finding
    from vllm_overlay.advisories.record import Record

PAGE = PROJECT / "docs/advisories.md"
FILE = PROJECT / "patches/vllm_overlay_patches/advisories.json"
_INTRODUCTION = """# Advisories by release

`python3 build/advisory_table.py` writes this page from [the
record](../patches/vllm_overlay_patches/advisories.json) and [the sweep](releases.md). For your own install,
with its settings, run [`vllm-overlay audit`](commands.md#audit).

The record has vLLM's published advisories that affect {since} or later. It was compared with an index of
GitHub's and OSV's entries that runs to **{indexed_to}**, and has the later ones that were found. It
may lack others, and has only the PYSEC ids that could be looked up. **An advisory that names no fix stays
open on every later release**, unless a patch closes it.
Its summaries and statuses are model-written, from upstream's code before and after each
fix and, where it could be read, the advisory's text. Severities are as published, and `unknown` where none
was found.

**Native code is out of reach**: vLLM's kernels, its Rust front end, FFmpeg. **So are other packages'
advisories**, such as torch's or Pillow's, which are not listed. A release with nothing open could still be
attacked.

## Counts

With default settings:

| vLLM | Affected by | Closed | Open | Open to any client | Open until an opt-in patch is enabled |
|---|---|---|---|---|---|
"""
_LIST = """
## The advisories

"Any client" means one of a server with no flag but its model. Each span is of measured releases.

| Advisory | Severity | Fault | Reached through | Status |
|---|---|---|---|---|
"""


def load() -> "Record":
    from vllm_overlay.advisories import record

    return record.parse(FILE.read_bytes())


def findings_on(release: str, with_opt_ins: bool) -> dict[str, "Finding"]:
    from vllm_overlay import Patch
    from vllm_overlay.advisories.findings import assess
    from vllm_overlay.discovery import Catalogue

    def obstacle(patch: Patch) -> str | None:
        works = verdicts.get(patch.name) == "fixed" and (with_opt_ins or not patch.opt_in)
        return None if works else "it has not been shown to work there"

    catalogue, verdicts = Catalogue(), sweep_record.load()[release]["verdicts"]
    catalogue.load("builtin", "vllm_overlay_patches")
    return {each.advisory.id: each for each in assess(load(), release, catalogue.patches, obstacle)}


def render() -> str:
    record = load()
    releases = list(filter(record.covers, sweep_record.load()))
    plain, full = ({each: findings_on(each, opted) for each in releases} for opted in (False, True))
    page = _INTRODUCTION.format(since=record.since, indexed_to=record.indexed_to)
    for release in releases:
        before, after = (Counter(each.status for each in side[release].values()) for side in (plain, full))
        exposed = sum(
            each.status == "open" and each.advisory.exposure == "any client"
            for each in plain[release].values()
        )
        closed = before["closed"]
        page += _row(
            release, before["open"] + closed, closed, before["open"], exposed, after["closed"] - closed
        )
    page += _LIST
    for advisory in record.advisories:
        words = {each: _status(plain[each][advisory.id], full[each][advisory.id]) for each in releases}
        spans = [(status, list(group)) for status, group in itertools.groupby(releases, words.__getitem__)]
        page += _row(
            "<br>".join((f"[{advisory.id}]({advisory.link})", *advisory.aliases)),
            advisory.severity,
            advisory.summary,
            advisory.exposure + f": {advisory.needs}" * bool(advisory.needs),
            "<br>".join(f"{_span(group)}: {status}" for status, group in spans if status) or "not affected",
        )
    return page


def _status(plain: "Finding", full: "Finding") -> str:
    if plain.status == "closed":
        return f"closed. {plain.reason}"
    if full.status == "closed":
        return f"**open** until you enable {' and '.join(full.patches)}. {full.advisory.why_open}".strip()
    return f"**open**. {full.reason} {full.advisory.workaround}".strip() if full.status == "open" else ""


def _span(releases: list[str]) -> str:
    return " to ".join(dict.fromkeys((releases[0], releases[-1])))


def _row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |\n"


if __name__ == "__main__":
    sys.path[:0] = [str(PROJECT / "overlay"), str(PROJECT / "patches")]
    PAGE.write_text(render(), encoding="utf-8")
