"""Proves the overlay on each official vLLM release, one at a time, and writes docs/releases.md.

Exits 1 if a patch is broken on a release, or its declared releases are not the measured ones.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from environments import CACHE, PROJECT, build_wheel, tested_releases
from sweep_install import installed
from sweep_measure import Measurement, measure
from sweep_releases import official_releases, releases_to_sweep
from sweep_report import problems, render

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
            result = _stored(release)
            if not (options.resume and result and not problems(result)):
                result = _measure(release, wheel, options.only, earlier=result)
            found += problems(result)
            print(
                f"vLLM {release}: {len(problems(result))} problems", *problems(result), sep="\n  ", flush=True
            )
    results = [result for result in map(_stored, swept) if result]
    if len(results) == len(swept):
        PAGE.write_text(render(results), encoding="utf-8")
        print(f"Wrote {PAGE}")
    else:
        print(
            f"{PAGE.name} is unchanged: {len(results)} of its {len(swept)} releases have been measured here"
        )
    return int(bool(found))


def _measure(release: str, wheel: Path, only: list[str], earlier: Measurement | None) -> Measurement:
    print(f"Measuring vLLM {release}", flush=True)
    try:
        with installed(release, tested_releases().get(release, _USUAL_PYTHON), wheel) as python:
            result = measure(release, python, only if earlier and not earlier.error else [])
    except RuntimeError as error:
        result = Measurement(release, error=str(error))
    if only and earlier:
        result.proofs = earlier.proofs | result.proofs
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
    return parser


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
