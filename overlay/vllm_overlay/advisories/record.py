"""The advisories that a package of patches ships, as data."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vllm_overlay.patch import When
from vllm_overlay.versions import Release, parse_release

FILE = "advisories.json"
SEVERITIES = ("low", "medium", "high", "critical")


@dataclass(frozen=True)
class Closure:
    """One way to close an advisory."""

    cases: Mapping[str, Sequence[str]]
    """The patches that are needed, each with the cases of `verify` that demonstrate it."""
    releases: str = "-"


@dataclass(frozen=True, kw_only=True)
class Advisory:
    id: str
    aliases: Sequence[str]
    link: str
    severity: str
    summary: str
    exposure: str
    needs: str = ""
    when: When = field(default=When())
    """As much of `needs` as a configuration can show."""
    since: str | None = None
    fixed_in: str | None = None
    last_affected: str | None = None
    """Used if the advisory names no fix. It says only what was tested, so it clears no later release."""
    code_since: str | None = None
    """The first release that has the code, where that is later than the advisory says."""
    closures: Sequence[Closure] = ()
    remains: str = ""
    """What is still open after a closure."""
    why_open: str = ""
    workaround: str = ""

    @property
    def rank(self) -> int:
        """An advisory without a severity is ranked as if it could have any."""
        return SEVERITIES.index(self.severity) if self.severity in SEVERITIES else len(SEVERITIES)

    def is_fixed_in(self, version: str) -> bool:
        # A candidate or a development build of the release with the fix may be older than the fix.
        is_early = bool(re.match(r"[v\d.]+(a|b|rc|dev)", version))
        release, fixed = _release(version), parse_release(self.fixed_in or "")
        return bool(fixed and (release > fixed if is_early else release >= fixed))

    def why_not_in(self, version: str) -> str | None:
        release = _release(version)
        if self.is_fixed_in(version):
            return f"vLLM {self.fixed_in} has the fix"
        if self.since and release < _release(self.since):
            return f"published for releases from {self.since}"
        if self.code_since and release < _release(self.code_since):
            return f"the code first came with vLLM {self.code_since}"
        return None


@dataclass(frozen=True)
class Record:
    indexed_to: str
    """The date up to which it was compared with an index of all advisories."""
    since: str
    """The oldest release that it covers."""
    advisories: Sequence[Advisory]

    def covers(self, version: str) -> bool:
        return _release(version) >= _release(self.since)


def parse(text: bytes | str) -> Record:
    document = json.loads(text)
    return Record(document["indexed_to"], document["since"], list(map(_advisory, document["advisories"])))


def _advisory(entry: dict[str, Any]) -> Advisory:
    entry["closures"] = [Closure(**each) for each in entry.get("closures", ())]
    entry["when"] = When(**entry.get("when", {}))
    return Advisory(**entry)


def _release(version: str) -> Release:
    if (release := parse_release(version)) is None:
        raise ValueError(f"{version!r} is not a vLLM release such as 0.26.0")
    return release
