"""Tests the built wheel against official vLLM releases, installing whatever that needs.

python3 build/run_tests.py                              the unit tests, then every release in releases.txt
python3 build/run_tests.py unit                         only what needs no vLLM
python3 build/run_tests.py 0.35.0                       one release
python3 build/run_tests.py 0.35.0 --patch kv-capacity   one patch
python3 build/run_tests.py --slow ray hunt              these slow suites, even if their code is unchanged
python3 build/run_tests.py 0.35.0 --ignore tests/live   further arguments go to pytest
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

import slow_suites
from environments import PROJECT, build_wheel, environment, find_python, tested_releases, tool
from slow_suites import SUITES

_RELEASES_AT_ONCE = 2
_OLDEST_PYTHON = "3.10.9"
_PYTEST = ("-m", "pytest", "-p", "no:cacheprovider")
_NOTHING_SELECTED = 5


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["unit"]:
        return _test_units(arguments[1:])
    named = list(itertools.takewhile(re.compile(r"\d+\.\d+[\w.]*").fullmatch, arguments))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--patch", metavar="NAME")
    choice.add_argument("--slow", nargs="+", choices=SUITES)
    options, for_pytest = parser.parse_known_args(arguments[len(named) :])
    if unknown := [release for release in named if release not in tested_releases()]:
        parser.error(f"{unknown[0]} is not in build/releases.txt, which has {', '.join(tested_releases())}")
    if not arguments and _test_units(["--quiet"]):
        return 1
    slow = options.slow or [name for name in slow_suites.due() if name != "container"]  # that one needs root
    if options.patch:
        slow, selection = [], ["tests/patches", "--patch", options.patch]
    elif options.slow:
        selection = [SUITES[name].tests for name in slow]
    else:
        selection = [f"--ignore={suite.tests}" for name, suite in SUITES.items() if name not in slow]
        print(f"Slow suites whose code has changed: {', '.join(slow) or 'none'}", flush=True)
    digests = {name: SUITES[name].digest() for name in slow}
    passed = _test_releases(named or list(reversed(tested_releases())), [*selection, *for_pytest])
    if passed and digests and not (named or for_pytest):
        slow_suites.record(digests)
    return int(not passed)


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
