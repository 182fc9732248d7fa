"""`status` with the model and flags of a `vllm serve`."""

import json

import pytest

from tests.live import models
from tests.support import BIN
from tests.support.installs import run

DRAFTS = ("--speculative-config", '{"method": "mtp", "num_speculative_tokens": 2}')


def status(*arguments):
    return run(BIN / "vllm-overlay", "status", *arguments, check=False)


def field(name, *arguments):
    result = status("--json", *arguments)
    assert result.returncode == 0, result.stderr
    return {each["name"]: each[name] for each in json.loads(result.stdout)["patches"]}


@pytest.mark.mainly_on("0.26")
def test_a_plain_model_cannot_meet_the_faults_of_drafts_or_hybrids():
    matches = field("matches", "vllm", "serve", models.smollm_folder(), "-tp", "3")
    names = ("sampler-limits", "rank-agreement", "grammar-drafts", "kv-page-size", "triton-crash")
    assert [matches[name] for name in names] == [True, True, False, False, None]


@pytest.mark.releases("0.26")
def test_a_hybrid_with_drafts_can(tmp_path):
    models.in_subprocess(models.write_hybrid, tmp_path)
    shown = status(tmp_path, *DRAFTS, "--no-enable-prefix-caching", "--target", "0.35.0").stdout
    rows = {cells[0]: cells[2:4] for line in shown.splitlines() if (cells := line.split())}
    assert rows["gdn-gate-order"][0] == rows["grammar-drafts"][0] == "yes"
    assert rows["kv-prefix-state"][0] == rows["rank-agreement"][0] == "no"
    assert rows["grammar-termination"] == ["yes", "needless"] and rows["gdn-xpu-drafts"][0] != "yes"


@pytest.mark.mainly_on("newest")
def test_the_short_report_needs_no_device():
    shown = status(models.smollm_folder(), "-dp", "2").stdout
    assert "engine-recovery is off: it has not been validated with data parallelism" in shown
    assert "engine-restart is on" in shown and len(shown.splitlines()) < 40
    assert "request-checks" in shown and "stream-parity" not in shown


@pytest.mark.releases("0.26")
def test_audit_leaves_out_what_needs_other_flags():
    command = BIN / "vllm-overlay", "audit", "--json", models.smollm_folder(), "--enable-prompt-embeds"
    advisories = json.loads(run(*command).stdout)["advisories"]
    matches = {each["needs"]: each["matches"] for each in advisories}
    assert [matches[each] for each in ("--enable-prompt-embeds", "NixlConnector", "a multimodal model")] == [
        True,
        False,
        False,
    ]


@pytest.mark.releases("0.20")
@pytest.mark.parametrize(
    ("arguments", "why"), [(["--no-such-flag"], "--no-such-flag"), (["/"], "the model /")]
)
def test_what_vllm_would_refuse_is_refused(arguments, why):
    result = status(*arguments)
    assert result.returncode == 2 and why in result.stderr.splitlines()[-1]
