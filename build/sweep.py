"""Proves the overlay on each official vLLM release, one at a time, and records the verdicts.

Exits 1 if a patch is broken on a release, its declared releases are not the measured ones,
one of vLLM's own tests passes on stock alone, or one of the long runs or the full test matrix fails.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import sweep_record
from environments import CACHE, PROJECT, build_wheel, tested_releases
from run_tests import main as run_tests
from sweep_install import installed
from sweep_measure import Measurement, fuzz, measure, prove_recovery, replay_on_real_runners, simulate
from sweep_releases import FIRST_SUPPORTED, official_releases, order, releases_to_sweep
from sweep_report import problems, render
from upstream import compare

RESULTS = CACHE / "sweep/results"
PAGE = PROJECT / "docs/releases.md"
_USUAL_PYTHON = "3.12"


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    official = official_releases()
    swept = releases_to_sweep(official, tested_releases())
    chosen = [official[-1] if name == "newest" else name for name in options.releases] or swept
    if unknown := [release for release in chosen if release not in official]:
        parser.error(f"{unknown[0]} is not an official release; the newest is {official[-1]}")
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        wheel = build_wheel(Path(scratch))
        for release in chosen:
            result, record = _stored(release), sweep_record.load()
            known = record[release]["verdicts"] if options.only and release in record else {}
            if not (options.resume and result and not problems(result, known)):
                result = _measure(release, wheel, options, options.only if known else [])
            found += (new := problems(result, known))
            print(f"vLLM {release}: {len(new)} problems", *new, sep="\n  ", flush=True)
            if not result.error:
                record[release] = sweep_record.column(result, record.get(release))
                sweep_record.save({each: record[each] for each in swept if each in record})
                PAGE.write_text(render(sweep_record.load()), encoding="utf-8")
    tests_pass = bool(options.releases or options.only or options.no_slow) or run_tests(["--full"]) == 0
    return int(bool(found) or not tests_pass)


def _measure(release: str, wheel: Path, options: argparse.Namespace, only: list[str]) -> Measurement:
    print(f"Measuring vLLM {release}", flush=True)
    try:
        with installed(release, tested_releases().get(release, _USUAL_PYTHON), wheel) as python:
            result = measure(release, python, only)
            if not options.no_upstream and order(release) >= order(FIRST_SUPPORTED):
                comparison = compare(release, python)
                result.upstream_summary, result.upstream_problems = (
                    comparison.summary(),
                    comparison.problems(),
                )
                print(f"vLLM's own tests: {result.upstream_summary}", flush=True)
            if not options.no_slow and result.proofs.get("engine-recovery", {}).get("verdict") == "fixed":
                prove_recovery(python)
                replay_on_real_runners(release, python)
            if not options.no_slow and order(release) >= order(FIRST_SUPPORTED):
                simulate(python)
            if not options.no_slow and release in tested_releases():
                fuzz(python)
    except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
        result = Measurement(release, error=str(error))
    result.save(RESULTS / f"{release}.json")
    return result


def _stored(release: str) -> Measurement | None:
    file = RESULTS / f"{release}.json"
    return Measurement.load(file) if file.exists() else None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="build/sweep.py", description=__doc__)
    parser.add_argument(
        "releases", nargs="*", metavar="RELEASE", help="a version, or `newest` (default: all)"
    )
    parser.add_argument(
        "--resume", action="store_true", help="skip releases whose last result had no problem"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="NAME",
        help="verify these patches, and keep the others' results",
    )
    parser.add_argument("--no-upstream", action="store_true", help="leave out vLLM's own tests")
    parser.add_argument(
        "--no-slow",
        action="store_true",
        help="leave out the full test matrix, the proofs of replay, the simulation and the fuzzer",
    )
    return parser


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
