"""Decides whether an advisory is closed, open or irrelevant, given which patches are applied."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from vllm_overlay.advisories.record import SEVERITIES, Advisory, Record
from vllm_overlay.patch import Patch
from vllm_overlay.state import PatchStatus, State
from vllm_overlay.versions import among

OPEN, CLOSED, NOT_AFFECTED = STATUSES = "open", "closed", "not affected"
RUST = "VLLM_USE_RUST_FRONTEND"

Obstacle = Callable[[Patch], str | None]
"""Says why a patch is not applied, or returns None if it is."""


@dataclass(frozen=True)
class Finding:
    advisory: Advisory
    status: str
    reason: str
    patches: Sequence[str] = ()
    """The patches that close it, or that would if they were applied."""
    action: str = ""


def unless_applied(statuses: Iterable[PatchStatus]) -> Obstacle:
    by_name = {each.name: each for each in statuses}

    def obstacle(patch: Patch) -> str | None:
        if (status := by_name.get(patch.name)) is None:
            return "it is not installed there"
        return None if status.state is State.APPLIED else f"it is {status.state}: {status.reason}"

    return obstacle


def behind_rust(_: Patch) -> str:
    return f"{RUST} is set, and that front end passes the Python one's checks by"


def assess(record: Record, version: str, patches: Mapping[str, Patch], obstacle: Obstacle) -> list[Finding]:
    """Returns the findings with the open ones first, and the most severe first among those."""

    def place(finding: Finding) -> tuple[int, bool, int]:
        advisory = finding.advisory
        return STATUSES.index(finding.status), advisory.severity not in SEVERITIES, -advisory.rank

    return sorted((_finding(each, version, patches, obstacle) for each in record.advisories), key=place)


def _finding(advisory: Advisory, version: str, patches: Mapping[str, Patch], obstacle: Obstacle) -> Finding:
    if why := advisory.why_not_in(version):
        return Finding(advisory, NOT_AFFECTED, why)
    ways = [
        [patches[name] for name in closure.cases if patches[name].affects(version)]
        for closure in advisory.closures
        if among(version, closure.releases) and set(closure.cases) <= set(patches)
    ]
    ways = list(filter(None, ways))
    for way in ways:
        if not any(map(obstacle, way)):
            names = [patch.name for patch in way]
            return Finding(advisory, CLOSED, _joined(f"By {' and '.join(names)}.", advisory.remains), names)
    upgrade = f"vLLM {advisory.fixed_in} has the fix." if advisory.fixed_in else _without_a_fix(advisory)
    if not ways:
        return Finding(advisory, OPEN, advisory.why_open, action=_joined(advisory.workaround, upgrade))
    missing = next(filter(obstacle, ways[0]))
    reason = _joined(
        f"{missing.name} would close it, but {obstacle(missing)}.", advisory.why_open * missing.opt_in
    )
    step = f"Set VLLM_OVERLAY_ENABLE={missing.name}." if missing.opt_in else f"Put {missing.name} in force."
    return Finding(advisory, OPEN, reason, [patch.name for patch in ways[0]], _joined(step, upgrade))


def _without_a_fix(advisory: Advisory) -> str:
    if advisory.last_affected:
        return f"It is published for releases through {advisory.last_affected}, and none is named as fixed."
    return "No release is named as fixed."


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
