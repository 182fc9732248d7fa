"""Runs the reproductions that users run, and holds each case to the releases that it declares."""

import contextlib
import json
import sys

import pytest

import advisory_table
from tests.support import BIN, RELEASE
from tests.support.catalogue import PATCHES, is_needed
from tests.support.installs import run
from tests.support.logs import names
from vllm_overlay.versions import among

pytestmark = pytest.mark.mainly_on("0.19-")

HELPED = ("fixed", "clearer error", "works")
PASSED = (*HELPED, "not affected", "not tried")
EXPLAINED_OTHERWISE = {
    ("gdn-xpu-drafts", "0.23-0.30"): ["gdn-xpu-takeover"],  # here the first only names the second
    ("grammar-streaming", "0.29-"): [],  # the wrong answer is silent
    ("offload-books", "0.20"): [],  # as above
    ("drafter-hits", "0.20"): [],
    ("tokenizer-threads", "-0.20"): [],
    ("kv-capacity", "0.35-"): [],  # its symptom is the overlay's own hint
}


@pytest.fixture(scope="module")
def proofs(pytestconfig):
    chosen = filter(None, [pytestconfig.getoption("patch")])
    # Its status is checked apart, so that one patch's failure fails that patch's tests, with the reason.
    verified = run(BIN / "vllm-overlay", "verify", "--json", *chosen, check=False)
    report = json.loads(verified.stdout)
    assert report["vllm"] == RELEASE
    assert verified.returncode == any(each["result"] not in PASSED for each in report["patches"])
    return {proof["name"]: proof for proof in report["patches"]}


@pytest.mark.parametrize("name", PATCHES)
def test_the_fault_shows_on_stock_and_not_when_patched(proofs, name):
    proof = proofs[name]
    assert proof["result"] in PASSED, proof["reason"]
    assert proof["unexpected"] == []
    assert {each["outcome"] for each in proof["patched"]} <= {"clean", "clearer error", "not tried"}
    cases = [*proof["stock"], *proof["patched"]]
    assert all(each["controlled"] or each["finding"] == "not tried" for each in cases)


@pytest.mark.parametrize("name", PATCHES)
def test_the_declared_releases_are_the_affected_ones(proofs, name):
    assert (proofs[name]["result"] in HELPED) == is_needed(name)


def test_a_closed_advisory_has_cases_that_show_it(proofs):
    def outcomes(side, cases):
        seen = {(name, each["case"]): each["finding"] for name in cases for each in proofs[name][side]}
        return {seen[name, case] for name in cases for case in cases[name]}

    for advisory in advisory_table.load().advisories:
        for closure in advisory.closures:
            on_stock = outcomes("stock", closure.cases)
            if among(RELEASE, closure.releases) and not advisory.why_not_in(RELEASE):
                assert "fault" in on_stock and outcomes("patched", closure.cases) == {"clean"}, advisory.id


def test_what_is_no_cure_is_not_called_fixed(proofs):
    features = ("request-counts", "rank-agreement", "crash-reports", "patch-states", "head-start")
    features += ("engine-standby",)
    expected = {"triton-crash": "clearer error", **dict.fromkeys(features, "works")}
    expected |= {"gdn-xpu-drafts": "clearer error"} if among(RELEASE, "0.23-0.30") else {}
    others = ("fixed", "not affected", "not tried")
    assert {
        name: each["verdict"] for name, each in proofs.items() if each["verdict"] not in others
    } == expected


@pytest.mark.parametrize("name", [name for name, patch in PATCHES.items() if patch.symptoms])
def test_explain_knows_the_log_of_a_reproduction(proofs, name):
    logs = [each["log"] for each in proofs[name]["stock"] if each["outcome"] == "fault"]
    found = names("".join(logs))
    exceptions = [
        explained
        for (patch, releases), explained in EXPLAINED_OTHERWISE.items()
        if patch == name and among(RELEASE, releases)
    ]
    if exceptions:
        assert [found] == exceptions
    else:
        assert (name in found) == (proofs[name]["result"] in HELPED)


@pytest.mark.before_vllm
def test_serving_imports_no_fake_and_no_reproduction():
    for name in [each for each in sys.modules if each.startswith("vllm_overlay_patches.fakes")]:
        del sys.modules[name]  # a live test has imported it, in the process of which this is a fork
    for patch in PATCHES.values():
        for hook in patch.hooks:
            with contextlib.suppress(ImportError):  # absent from this release, or in need of a device
                __import__(hook.module)
    ours = [name for name in sys.modules if name.startswith("vllm_overlay_patches")]
    assert any(name.endswith(".fix") for name in ours)
    assert not [name for name in ours if ".fakes" in name or "reproduction" in name]
