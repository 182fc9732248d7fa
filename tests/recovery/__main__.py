"""The whole line-by-line proof, on the installed vLLM: `python -m tests.recovery`."""

import argparse
import os
import sys
import tempfile

from tests.recovery.lines import MOMENTS
from tests.support import QUIET_AND_LOCAL, RELEASE
from vllm_overlay_patches import fakes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="try only this many points on each engine")
    parser.add_argument("--moments", nargs="+", choices=MOMENTS, default=MOMENTS, help="of each line")
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the files and functions to try")
    options = parser.parse_args()
    os.environ.update(QUIET_AND_LOCAL)
    failed = False
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        fakes.prepare()
        from tests.recovery.proof import ENGINES, prove

        for engine in ENGINES:
            lines, points, tried, problems = prove(engine, options.moments, options.sample, only=options.only)
            counts = f"{lines} lines, {points} points, {tried} tried, {len(problems)} problems"
            print(f"vLLM {RELEASE}, {engine}: {counts}", *problems, sep="\n  ", flush=True)
            failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
