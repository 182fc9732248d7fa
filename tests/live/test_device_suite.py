"""What a CPU can run of the device suite, shared out among the releases."""

import subprocess
import sys

import pytest

from tests.support import PROJECT, RELEASE

# Its parts, and how many of their checks a CPU can try. `mtp` has no check that the others lack.
SHARES = [
    pytest.param(["triton", "gdn"], 7, marks=pytest.mark.releases("0.20"), id="kernels"),
    pytest.param(
        ["restart", "standby"],
        12,
        marks=[pytest.mark.releases("0.26"), pytest.mark.in_full_runs],
        id="drills",
    ),
    # These take ten minutes, since the CPU interprets their kernels.
    pytest.param(
        ["llama", "ngram", "plans"],
        4,
        marks=[pytest.mark.releases("0.26"), pytest.mark.in_full_runs],
        id="servers",
    ),
]


@pytest.mark.parametrize(("parts", "checks"), SHARES)
def test_the_device_suite_passes_on_a_cpu(servers, tmp_path, parts, checks):
    servers.stop()
    report = tmp_path / "report.md"
    command = [sys.executable, "-m", "tests.device", "--device", "cpu", "--report", report, "--only", *parts]
    run = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert f"{checks} passed, 0 failed" in report.read_text() and f"vLLM: {RELEASE}" in run.stdout


@pytest.mark.releases("0.20")
def test_without_an_accelerator_it_says_so():
    run = subprocess.run([sys.executable, "-m", "tests.device"], cwd=PROJECT, capture_output=True, text=True)
    assert run.returncode == 2 and "no such accelerator" in run.stderr
