"""Each command says in one line what is in its way."""

import subprocess

import pytest

from tests.support import BIN
from tests.support.logs import explain

pytestmark = pytest.mark.releases("0.20")
# Root can write anywhere, so a limit on the size of files plays the folder that takes nothing.
NO_WRITING = "trap '' XFSZ; ulimit -f 0;"


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        (f"{NO_WRITING} $0 verify sampler-limits", 1, "No usable temporary directory"),
        ("$0 explain <&-", 2, "standard input is closed"),
        ("$0 explain - <&-", 2, "standard input is closed"),
        ("echo text | $0 explain >/dev/full", 2, "No space left on device"),
        ("echo text | $0 explain --json >/dev/full", 2, "No space left on device"),
        ("echo text | $0 explain >&-", 2, "standard output is closed"),
        (f"echo 'vLLM server version 0.{'9' * 5000}' | $0 explain", 2, "version of 5002 characters"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_one_line_and_the_status_of_an_error(command, status, cause):
    result = subprocess.run(["bash", "-c", command, BIN / "vllm-overlay"], capture_output=True, text=True)
    (line,) = (result.stdout + result.stderr).splitlines()
    assert result.returncode == status and cause in line


def test_a_closed_stderr_costs_nothing():
    command = ["bash", "-c", "echo 'LLVM ERROR: x' | $0 explain 2>&-", BIN / "vllm-overlay"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "triton-crash" in result.stdout


def test_a_prefix_that_never_closes_is_read_in_one_pass():
    """Trying each way to split these digits would take hours."""
    log = "Traceback (most recent call last):\n(pid=" + "1" * 900_000 + "\nLLVM ERROR: x\n"
    assert explain(log)[1]["innermost_error"] == {"line": 3, "text": "LLVM ERROR: x"}
