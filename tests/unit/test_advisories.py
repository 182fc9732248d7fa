"""The record of advisories, and what follows from it. test_reproductions.py holds its claims to cases."""

import re
from dataclasses import replace

import pytest

import advisory_table
from vllm_overlay import Hook, Patch
from vllm_overlay.advisories import vex
from vllm_overlay.advisories.findings import assess
from vllm_overlay.advisories.record import SEVERITIES, Advisory, Closure, Record

EXPOSURES = {
    "any client",
    "a flag",
    "a model's files",
    "native code",
    "the Rust front end",
    "the image's build",
    "unknown",
}
FLAW = Advisory(
    id="GHSA-aaaa-bbbb-cccc",
    aliases=["CVE-2026-1"],
    link="https://example.org/flaw",
    severity="high",
    summary="It leaks.",
    exposure="any client",
    since="0.20.0",
    fixed_in="0.30.0",
    closures=[Closure({"lid": [], "old-seal": []}, "0.20-0.28"), Closure({"lock": []})],
)
PATCHES = {
    name: Patch(name=name, summary="-", hooks=[Hook("shop", "unused:fix")], **stated)
    for name, stated in {"lid": {}, "old-seal": {"fixed_in": "0.25.0"}, "lock": {"opt_in": True}}.items()
}


def finding(version, *in_force, advisory=FLAW):
    record = Record("2026-01-01", "0.19.0", [advisory])
    return assess(record, version, PATCHES, lambda patch: None if patch.name in in_force else "it is off")[0]


@pytest.mark.parametrize(
    ("version", "in_force", "status"),
    [
        ("0.19.1", (), "not affected"),
        ("0.20.0", (), "open"),
        ("0.24.0", ("lid",), "open"),
        ("0.24.0", ("lid", "old-seal"), "closed"),
        ("0.26.0+cu130", ("lid",), "closed"),
        ("0.29.0", ("lid",), "open"),
        ("0.29.0", ("lock",), "closed"),
        ("0.30.0rc1", (), "open"),
        ("0.30.0.dev4+g1234567", (), "open"),
        ("0.30.0", (), "not affected"),
        ("0.30.1.dev4+g1234567", (), "not affected"),
    ],
)
def test_closed_takes_every_patch_of_one_way(version, in_force, status):
    assert finding(version, *in_force).status == status


def test_an_open_one_says_what_to_do():
    assert finding("0.26.0").action == "Put lid in force. vLLM 0.30.0 has the fix."
    assert finding("0.29.0").action.startswith("Set VLLM_OVERLAY_ENABLE=lock.")


def test_a_patch_that_is_not_installed_closes_nothing():
    assert (
        finding("0.26.0", "gone", advisory=replace(FLAW, closures=[Closure({"gone": []})])).status == "open"
    )


def test_an_advisory_with_no_named_fix_stays_open_on_later_releases():
    found = finding("0.35.0", advisory=replace(FLAW, fixed_in=None, last_affected="0.29.0"))
    assert found.status == "open" and "through 0.29.0, and none is named as fixed" in found.action


def test_vex_has_what_each_status_requires():
    partly = finding("0.26.0", "lid", advisory=replace(FLAW, remains="It still drips."))
    findings = [finding("0.26.0"), finding("0.26.0", "lid"), partly]
    opened, closed, dripping = vex.document(findings, "0.26.0+cu130")["statements"]
    assert opened["products"] == [{"@id": "pkg:pypi/vllm@0.26.0%2Bcu130"}]
    assert [each["status"] for each in (opened, closed, dripping)] == ["affected", "not_affected", "affected"]
    assert "lid" in opened["action_statement"] and "It still drips." in dripping["status_notes"]
    assert closed["justification"] == "vulnerable_code_cannot_be_controlled_by_adversary"
    [fixed], [older] = (vex.document([finding(each)], each)["statements"] for each in ("0.30.0", "0.19.0"))
    assert (fixed["status"], older["justification"]) == ("fixed", "vulnerable_code_not_present")


def test_each_entry_is_whole():
    advisories = advisory_table.load().advisories
    names = [name for each in advisories for name in (each.id, *each.aliases)]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"GHSA(-\w{4}){3}|(CVE|PYSEC)-20\d\d-\d+", name) for name in names)
    for each in advisories:
        assert each.link.endswith(each.id) and each.exposure in EXPOSURES, each.id
        assert each.severity in (*SEVERITIES, "unknown") and (each.closures or each.why_open), each.id


@pytest.mark.parametrize("release", ["0.19.0", "0.26.0"])
def test_what_any_client_can_reach_is_closed_or_has_a_reason(release):
    for each in advisory_table.findings_on(release, with_opt_ins=False).values():
        if each.status == "open" and each.advisory.exposure == "any client":
            assert each.advisory.why_open and "No backport" not in each.advisory.why_open, each.advisory.id


def test_the_page_is_current():
    assert advisory_table.PAGE.read_text() == advisory_table.render(), "run: python3 build/advisory_table.py"
