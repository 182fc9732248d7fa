"""`vllm-overlay audit`: where each published advisory stands, on this install or on a named release."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from vllm_overlay import __version__, runtime
from vllm_overlay.advisories import findings, record, vex
from vllm_overlay.advisories.findings import OPEN, STATUSES, Finding, Obstacle
from vllm_overlay.advisories.shipped import whole_record
from vllm_overlay.cli import output
from vllm_overlay.cli.importing import settled_statuses
from vllm_overlay.cli.planned_server import PlannedServer
from vllm_overlay.cli.refusal import Refusal
from vllm_overlay.cli.upgrade import Upgrade
from vllm_overlay.configuration import is_switched_on
from vllm_overlay.errors import CONTAINED, describe
from vllm_overlay.patch import Patch
from vllm_overlay.settings import read_settings
from vllm_overlay.state import COUNTING
from vllm_overlay.versions import parse_release, vllm_version

_SCOPE = "It may lack later advisories, and has none of other packages. Unpublished faults are not in it."


def run(
    release: str | None, as_json: bool, as_vex: bool, fail_on: str | None, serve: Sequence[str] = ()
) -> int:
    """`serve` holds the arguments of a `vllm serve`."""
    try:
        with output.stdout_to_stderr():
            patches, known = runtime.load_catalogue().patches, whole_record()
            if known is None:
                raise Refusal(f"no package of patches here has a readable {record.FILE}")
            version, obstacle = _this_install() if release is None else _named(release)
            if serve and not output.vllm_is_installed():
                raise Refusal(f"vLLM is needed to read a model and flags, such as {serve[0]}")
            answers = PlannedServer(serve).answers if serve else None
        if not known.covers(version):
            raise Refusal(f"the record of advisories starts with vLLM {known.since}, and this is {version}")
    except Refusal as refusal:
        output.complain(str(refusal))
        if as_json:
            output.print_json({"overlay": __version__, "error": str(refusal), "advisories": []})
        return 2
    if is_switched_on(findings.RUST):
        obstacle = findings.behind_rust
    found = findings.assess(known, version, patches, obstacle)
    matches = {each.id: answers and each.when.is_met(answers.get) for each in known.advisories}
    relevant = [each for each in found if matches[each.advisory.id] is not False]
    if as_vex:
        output.print_json(vex.document(found, version))
    elif as_json:
        about = {"overlay": __version__, "vllm": version, "installed": release is None}
        listed = [
            _as_json(each) | ({"matches": matches[each.advisory.id]} if serve else {}) for each in found
        ]
        entries = {"summary": _counts(found), "advisories": listed}
        output.print_json(about | {"indexed_to": known.indexed_to} | entries)
    else:
        _print(
            relevant, f"{version}{', as measured' * (release is not None)}", known, len(found) - len(relevant)
        )
    least = record.SEVERITIES.index(fail_on) if fail_on else None
    return int(
        least is not None and any(each.status == OPEN and each.advisory.rank >= least for each in relevant)
    )


def _this_install() -> tuple[str, Obstacle]:
    if not output.vllm_is_installed():
        raise Refusal("vLLM is not installed in this Python environment; name a release with --release")
    try:
        with output.progress() as progress:
            statuses = settled_statuses(progress)
    except CONTAINED as error:
        raise Refusal(f"vLLM is installed but cannot be imported: {describe(error)}") from error
    if parse_release(vllm_version()) is None:
        raise Refusal(f"vLLM calls itself {vllm_version()}, which is no release; name one with --release")
    return vllm_version(), findings.unless_applied(statuses)


def _named(given: str) -> tuple[str, Obstacle]:
    def obstacle(patch: Patch) -> str | None:
        if why := runtime.why_switched_off(patch, settings):
            return f"it is off: {why}"
        if settings.is_observing and patch.under_observe != "on":
            return f"it is off: {COUNTING}"
        works = measured is not None and measured.verdict(patch.name) == "fixed"
        return None if works else "it has not been shown to work on this release"

    settings = read_settings()
    version, measured = given.strip().lower().removeprefix("v"), None
    if parse_release(version) is None:
        raise Refusal(f"{given!r} is not a vLLM release such as 0.26.0")
    with contextlib.suppress(Refusal):
        measured = Upgrade(version)
    return version + ".0" * (version.count(".") == 1 and version.replace(".", "").isdigit()), obstacle


def _counts(found: Sequence[Finding]) -> dict[str, int]:
    counts = Counter(each.status for each in found)
    return {status: counts[status] for status in STATUSES}


def _as_json(finding: Finding) -> dict[str, object]:
    published = asdict(finding.advisory)
    for ours in ("closures", "when", "remains", "why_open", "workaround"):
        del published[ours]
    return published | {name: getattr(finding, name) for name in ("status", "reason", "patches", "action")}


def _print(found: Sequence[Finding], version: str, known: record.Record, left_out: int) -> None:
    print(output.printable(f"vllm-overlay {__version__} on vLLM {version}"), end="\n\n")
    output.print_table(("Advisory", "Status", "Severity", "CVE", "Detail"), map(_row, found))
    print("\n" + ", ".join(f"{count} {status}" for status, count in _counts(found).items()) + ".")
    if left_out:
        print(f"{left_out} more need another model or other flags, and are not listed.")
    print(f"The record was compared with the published list on {known.indexed_to}. {_SCOPE}")


def _row(finding: Finding) -> list[str]:
    advisory, detail = finding.advisory, finding.reason
    if finding.status == OPEN:
        reach = advisory.exposure + f" ({advisory.needs})" * bool(advisory.needs)
        detail = f"{advisory.summary} Reached through: {reach}. {finding.reason} {finding.action}"
    return [advisory.id, finding.status, advisory.severity, " ".join(advisory.aliases), detail]
