"""Tests the built wheel against official vLLM releases, installing whatever that needs.

python3 build/run_tests.py                              every release in releases.txt
python3 build/run_tests.py 0.35.0                       one release
python3 build/run_tests.py 0.35.0 --ignore tests/live   further arguments go to pytest
"""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from environments import PROJECT, build_wheel, environment, tested_releases, tool

_RELEASES_AT_ONCE = 2


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    pythons = tested_releases()
    named = list(itertools.takewhile(re.compile(r"\d+\.\d+[\w.]*").fullmatch, arguments))
    if unknown := [release for release in named if release not in pythons]:
        print(f"{unknown[0]} is not in build/releases.txt, which has {', '.join(pythons)}", file=sys.stderr)
        return 2
    releases = named or list(reversed(pythons))  # the newest have the most tests
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(_RELEASES_AT_ONCE) as pool:
        wheel = build_wheel(Path(scratch))
        runs = [
            pool.submit(_test, release, pythons[release], wheel, arguments[len(named) :], len(releases) > 1)
            for release in releases
        ]
        results = [run.result() for run in runs]
    for release, (passed, seconds) in zip(releases, results, strict=True):
        print(f"vLLM {release}: {'passed' if passed else 'FAILED'} in {seconds:.0f} s")
    return 0 if all(passed for passed, _ in results) else 1


def _test(
    release: str, python_version: str, wheel: Path, options: list[str], hold: bool
) -> tuple[bool, float]:
    began = time.monotonic()
    variables = os.environ | {
        "OVERLAY_TEST_RELEASE": release,
        "OVERLAY_TEST_WHEEL": str(wheel),
        "OVERLAY_TEST_UV": tool("uv"),
        "OVERLAY_TEST_VLLM_CACHE": str(wheel.parent / f"vllm-cache-{release}"),
    }
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # vLLM imports several times slower without bytecode
    with environment(release, python_version, wheel) as python:
        run = subprocess.run(
            [str(python), "-m", "pytest", "-p", "no:cacheprovider", *options],
            cwd=PROJECT,
            env=variables,
            stdout=subprocess.PIPE if hold else None,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
    if hold:  # so that two releases' output does not interleave
        print(f"\n##### vLLM {release}\n{run.stdout}", flush=True)
    return run.returncode == 0, time.monotonic() - began


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
