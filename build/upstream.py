"""Runs vLLM's own tests of the code that we patch, on stock and with the overlay.

Exits 1 if one passes on stock alone, and 2 if the comparison could not be made.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from environments import CACHE, PROJECT, build_wheel, environment, tested_releases
from upstream_sources import fake_models, fetch_tests, install_plugins

FOLDER = CACHE / "upstream"
_SELECTION = PROJECT / "build/upstream_tests.txt"
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "PYTHONHASHSEED": "0",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}
_CONNECTORS = "tests/v1/kv_connector/unit"
_LOAD_FAILURES = f"{_CONNECTORS}/test_kv_load_failure_recovery.py"
EXCEPTIONS = {
    # It asserts the very refusal of unlike pages that kv-page-size exists to fix.
    "tests/v1/core/test_kv_cache_utils.py::test_get_kv_cache_config_one_worker": "DID NOT RAISE",
    # These assert that the request stays in the running list. They run with async scheduling, where stock
    # then keeps the output placeholder of the token that it has dropped. failed-loads preempts it instead.
    f"{_LOAD_FAILURES}::test_sync_load_failure": "assert 0 == 1",
    f"{_LOAD_FAILURES}::test_sync_load_failure_with_shared_blocks": "assert 0 == 2",
    f"{_CONNECTORS}/test_invalid_blocks_correctness.py::"
    "test_sync_recompute_blocks_not_freed_for_running_requests": "got PREEMPTED",
    # It asserts that the engine dies of a failed load in a hybrid, which failed-loads exists to prevent.
    f"{_LOAD_FAILURES}::test_block_level_load_failure_fails_closed_with_multiple_groups": "DID NOT RAISE",
    # It expects an error as an output with no tokens, which streams skip. error-replies raises it instead.
    "tests/v1/engine/test_output_processor.py::test_streaming_input_abort_error_is_terminal": "RequestFailed",
}
"""Tests that rightly pass on stock alone, and how each may fail with the overlay."""

Results = dict[str, str | None]
"""For each test, why it did not pass, or None."""


@dataclass(frozen=True)
class Comparison:
    stock: Results
    overlay: Results

    def harmed(self) -> dict[str, str]:
        passed = (test for test, failure in self.stock.items() if failure is None)
        return {test: why for test in passed if (why := self.overlay.get(test, "it did not run"))}

    def problems(self) -> list[str]:
        if None not in self.stock.values():
            return ["no test passes on stock, so nothing was compared"]
        return [
            f"passes on stock alone: {test}: {why}"
            for test, why in self.harmed().items()
            if not ((expected := EXCEPTIONS.get(test.partition("[")[0])) and expected in why)
        ]

    def summary(self) -> str:
        stock, overlay = (list(side.values()).count(None) for side in (self.stock, self.overlay))
        return (
            f"of {len(self.stock)} tests, {stock} pass on stock and {overlay} with the overlay; "
            f"{len(self.harmed())} on stock alone"
        )


def compare(release: str, python: Path, only: list[str] | None = None) -> Comparison:
    """`python` has that release and the overlay."""
    source = fetch_tests(release, FOLDER)
    files = [
        str(each.relative_to(source))
        for pattern in only or _patterns()
        for each in sorted(source.glob(f"tests/{pattern}"))
    ]
    files = list(dict.fromkeys(files))
    logs = FOLDER / f"logs-{release}"
    logs.mkdir(exist_ok=True)
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("VLLM_", "PYTHONDONTWRITE"))
    }
    variables = (
        inherited
        | _OFFLINE
        | {
            "HF_HUB_CACHE": str(fake_models(python, FOLDER)),
            "PYTHONPATH": str(install_plugins(python, FOLDER)),
        }
    )
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as running:
        sides = {}
        for side, switch in (("stock", "0"), ("overlay", "1")):
            results = Path(scratch, f"{side}.jsonl")
            results.touch()
            process = subprocess.Popen(
                [python, PROJECT / "build/upstream_side.py", results, *files],
                cwd=source,
                env=variables | {"VLLM_OVERLAY": switch, "VLLM_CACHE_ROOT": f"{scratch}/{side}"},
                stdout=running.enter_context((logs / f"{side}.log").open("w")),
                stderr=subprocess.STDOUT,
            )
            sides[side] = running.enter_context(process), results
        if broken := [side for side, (process, _) in sides.items() if process.wait()]:
            raise RuntimeError(f"vLLM's tests could not start; see {logs / broken[0]}.log")
        return Comparison(*(_read(results) for _, results in sides.values()))


def _patterns() -> list[str]:
    rows = (line.partition("#")[0].split() for line in _SELECTION.read_text().splitlines())
    return [row[0] for row in rows if row]


def _read(file: Path) -> Results:
    results: Results = {}
    for test, failure in map(json.loads, file.read_text().splitlines()):
        results[test] = results.get(test) or failure  # a teardown can fail after the call has passed
    return results


def main() -> int:
    pythons = tested_releases()
    parser = argparse.ArgumentParser(prog="build/upstream.py", description=__doc__)
    parser.add_argument("releases", nargs="*", metavar="RELEASE", help=f"default: {' '.join(pythons)}")
    parser.add_argument("--only", nargs="+", metavar="PATTERN", help="these files below vLLM's tests/")
    options = parser.parse_args()
    problems = []
    with tempfile.TemporaryDirectory() as scratch:
        wheel = build_wheel(Path(scratch))
        for release in options.releases or pythons:
            try:
                with environment(release, pythons.get(release, "3.12"), wheel) as python:
                    result = compare(release, python, options.only)
            except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
                print(f"vLLM {release}: {error}", file=sys.stderr)
                return 2
            problems += result.problems()
            print(f"vLLM {release}: {result.summary()}", *result.problems(), sep="\n  ", flush=True)
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
