"""Tests the built wheel against official vLLM releases, installing whatever that needs.

python3 build/run_tests.py unit                         only what needs no vLLM
python3 build/run_tests.py                              every test; each slow one on a single release
python3 build/run_tests.py --full                       every test on every release that it applies to
python3 build/run_tests.py newest                       one release, by this word or its number
python3 build/run_tests.py newest --patch kv-capacity   one patch
python3 build/run_tests.py newest --ignore tests/live   further arguments go to pytest
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from environments import PROJECT, build_wheel, environment, find_python, tested_releases, tool

_RELEASES_AT_ONCE = 2
_OLDEST_PYTHON = "3.10.9"
_PYTEST = ("-m", "pytest", "-p", "no:cacheprovider")
_NOTHING_SELECTED = 5


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["unit"]:
        return _test_units(arguments[1:])
    named = list(itertools.takewhile(re.compile(r"newest|\d+\.\d+[\w.]*").fullmatch, arguments))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--patch", metavar="NAME")
    options, for_pytest = parser.parse_known_args(arguments[len(named) :])
    newest_first = list(reversed(tested_releases()))
    releases = [newest_first[0] if name == "newest" else name for name in named]
    if unknown := [release for release in releases if release not in newest_first]:
        parser.error(f"{unknown[0]} is not in build/releases.txt, which has {', '.join(tested_releases())}")
    if arguments in ([], ["--full"]) and _test_units(["--quiet"]):
        return 1
    if options.patch:
        for_pytest += ["tests/patches", "--patch", options.patch, "--full"]
    return int(not _test_releases(releases or newest_first, for_pytest))


def _test_units(options: list[str]) -> int:
    uv = (tool("uv"), "run", "--quiet", "--no-project", "--isolated", "--python", find_python(_OLDEST_PYTHON))
    command = (*uv, "--with", "pytest", "--with", "wrapt", "python", *_PYTEST, *options)
    return subprocess.run(command, cwd=PROJECT / "tests/unit", check=False).returncode


def _test_releases(releases: list[str], options: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(_RELEASES_AT_ONCE) as pool:
        wheel = build_wheel(Path(scratch))
        results = list(pool.map(lambda each: _test(each, wheel, options, len(releases) > 1), releases))
    for release, (code, seconds) in zip(releases, results, strict=True):
        outcome = {0: "passed", _NOTHING_SELECTED: "no test selected"}.get(code, "FAILED")
        print(f"vLLM {release}: {outcome} in {seconds:.0f} s")
    return {code for code, _ in results} - {_NOTHING_SELECTED} == {0}


def _test(release: str, wheel: Path, options: list[str], hold: bool) -> tuple[int, float]:
    began = time.monotonic()
    variables = os.environ | {
        "OVERLAY_TEST_RELEASE": release,
        "OVERLAY_TEST_WHEEL": str(wheel),
        "OVERLAY_TEST_UV": tool("uv"),
        "OVERLAY_TEST_VLLM_CACHE": str(wheel.parent / f"vllm-cache-{release}"),
    }
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # vLLM imports several times slower without bytecode
    with environment(release, tested_releases()[release], wheel) as python:
        run = subprocess.run(
            [str(python), *_PYTEST, *options],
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
    return run.returncode, time.monotonic() - began


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
