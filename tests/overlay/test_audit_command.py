import json

import pytest

from tests.support import BIN, RELEASE
from tests.support.installs import Environment, run

pytestmark = pytest.mark.releases("0.19")
HOST_HEADER, ADDRESSES, PROCESSOR_SIZES = "GHSA-94f4-hr76-p5j6", "GHSA-m9fg-w9qh-67pc", "GHSA-gx7p-2j49-hfq4"
CLIENTS_TENSORS = "GHSA-ph72-cqr5-qpp7"


def audit(*flags, **variables):
    return run(BIN / "vllm-overlay", "audit", *flags, check=False, **variables)


def statuses(result):
    return {each["id"]: each["status"] for each in json.loads(result.stdout)["advisories"]}


def test_this_install_has_what_the_sweep_measured_less_what_is_switched_off():
    settings = {"VLLM_OVERLAY_DISABLE": "key-paths", "VLLM_OVERLAY_ENABLE": "no-media-options"}
    result = audit("--json", "--fail-on", "critical", **settings)
    report, found = json.loads(result.stdout), statuses(result)
    assert (report["vllm"], report["installed"], result.returncode) == (RELEASE, True, 1)
    assert [found[each] for each in (HOST_HEADER, ADDRESSES, PROCESSOR_SIZES)] == ["open", "closed", "closed"]
    assert found == statuses(audit("--json", "--release", RELEASE, **settings))


def test_a_named_release_needs_no_vllm(tmp_path):
    bare = Environment(tmp_path, with_vllm=False, with_overlay=True)
    command = (bare.python, "-m", "vllm_overlay", "audit")
    text = run(*command, "--release", " v0.26 ").stdout
    rows = {line.split()[0]: line for line in text.splitlines() if line.startswith("GHSA")}
    assert "on vLLM 0.26.0" in text and "secure" not in text.lower()
    assert " closed " in rows[ADDRESSES] and "VLLM_OVERLAY_ENABLE=no-media-features" in rows[CLIENTS_TENSORS]
    refused = run(*command, check=False)
    assert refused.returncode == 2 and "--release" in refused.stderr


@pytest.mark.parametrize(
    ("flags", "exit_code"),
    [
        (["--release", "0.26.0"], 0),
        (["--release", "0.26.0", "--fail-on", "HIGH"], 1),
        (["--release", "0.35.0", "--fail-on", "low"], 1),  # for those of which no fix is named
        (["--release", "0.18.1"], 2),
        (["--release", "latest"], 2),
    ],
)
def test_the_exit_status(flags, exit_code):
    assert audit(*flags).returncode == exit_code


@pytest.mark.parametrize(
    ("release", "variables"),
    [("0.26.0", {"VLLM_OVERLAY": "0"}), ("0.26.0", {"VLLM_USE_RUST_FRONTEND": "1"}), ("0.99.0", {})],
)
def test_nothing_is_closed_by_a_patch_that_may_not_run(release, variables):
    found = set(statuses(audit("--json", "--release", release, **variables)).values())
    assert found == {"open", "not affected"}
