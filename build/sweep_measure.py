"""What `status --check` and `verify` say in one environment."""

import json
import os
import subprocess
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from environments import PROJECT

_SECONDS_PER_COMMAND = 1800
_LIST_PATCHES = "import vllm_overlay; print(*(each.name for each in vllm_overlay.patch_statuses()))"
_QUIET = {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1", "RAY_USAGE_STATS_ENABLED": "0"}


@dataclass
class Measurement:
    release: str
    python: str = ""
    statuses: dict[str, Any] = field(default_factory=dict)
    proofs: dict[str, Any] = field(default_factory=dict)
    seconds_to_verify: float = 0
    error: str | None = None
    upstream_summary: str = ""
    upstream_problems: list[str] = field(default_factory=list)

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_suffix(".part")
        unfinished.write_text(json.dumps(asdict(self)))
        unfinished.replace(file)

    @classmethod
    def load(cls, file: Path) -> "Measurement":
        return cls(**json.loads(file.read_text()))


def measure(release: str, python: Path, only: list[str]) -> Measurement:
    # With every patch named, the opt-in ones are also judged against their targets.
    names = subprocess.check_output([python, "-c", _LIST_PATCHES], text=True)
    status = _report(python, "status", "--check", VLLM_OVERLAY_ENABLE=names)
    if not status["active"]:
        raise RuntimeError("the overlay is not active")
    began = time.monotonic()
    proof = _report(python, "verify", *only)
    return Measurement(release, status["python"], _by_name(status), _by_name(proof), time.monotonic() - began)


def prove_recovery(python: Path) -> None:
    """Raises at every line of a step. It prints the number of points, and what went wrong."""
    subprocess.run([python, "-m", "tests.recovery", "--moments", "middle"], cwd=PROJECT, check=True)


def replay_on_real_runners(release: str, python: Path) -> None:
    """Recovery and restart, with vLLM's real model runners and a real server."""
    command: list[str | Path] = [python, "-m", "pytest", "-p", "no:cacheprovider", "tests/live/recovery"]
    subprocess.run(command, cwd=PROJECT, env=os.environ | {"OVERLAY_TEST_RELEASE": release}, check=True)


def simulate(python: Path) -> None:
    """It prints stock's count of faults beside the overlay's, and shrinks any of the overlay's."""
    subprocess.run([python, "-m", "tests.simulation"], cwd=PROJECT, check=True)


def fuzz(python: Path) -> None:
    """20,000 generated requests."""
    for options in (["4000"], ["12000", "--routes", "generation"], ["4000", "--routes", "pooling"]):
        command: list[str | Path] = [python, "-m", "tests.fuzz", "--requests", *options]
        subprocess.run(command, cwd=PROJECT, check=True)


def _by_name(report: dict[str, Any]) -> dict[str, Any]:
    return {patch["name"]: patch for patch in report["patches"]}


def _report(python: Path, *arguments: str, **settings: str) -> dict[str, Any]:
    unwanted = ("VLLM_OVERLAY", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    try:
        run = subprocess.run(
            [python, "-m", "vllm_overlay", *arguments, "--json"],
            env=inherited | _QUIET | settings,
            cwd=python.parent,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_PER_COMMAND,
            check=False,
        )
        report: dict[str, Any] = json.loads(run.stdout)
    except subprocess.TimeoutExpired as error:
        raise RuntimeError(f"{arguments[0]} took over {_SECONDS_PER_COMMAND} s") from error
    except ValueError as error:
        raise RuntimeError(f"{arguments[0]} printed no report: {run.stderr[-1000:]}") from error
    if "error" in report:
        raise RuntimeError(report["error"])
    return report
