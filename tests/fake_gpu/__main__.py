"""Plays seeded traffic on the fake GPU, and compares each answer with one plain prefill of the same text."""

import argparse
import importlib
import os
import sys

from tests.fake_gpu.setups import SETUPS
from tests.support import QUIET_AND_LOCAL
from tests.support.zygotes import run_in_fork
from vllm_overlay import NotTried
from vllm_overlay_patches import fakes


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fake_gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SETUPS, default=SETUPS, metavar="SETUP")
    parser.add_argument("--histories", type=int, default=4, help="for each setup (default: %(default)s)")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR")
    fakes.prepare_fake_gpu()
    seeds, failed = range(options.first, options.first + options.histories), False
    for name in options.only:
        if failure := run_in_fork(_play, {"name": name, "seeds": seeds}):
            print(f"{name}: {failure}", flush=True)
            failed = True
    return int(failed)


def _play(name, seeds):
    try:
        wrong = importlib.import_module("tests.fake_gpu.traffic").wrong_answers(SETUPS[name], seeds)
    except NotTried as reason:
        print(f"{name}: not tried, since {reason}", flush=True)
    else:
        assert not wrong, "\n".join(wrong)
        print(f"{name}: all right", flush=True)


if __name__ == "__main__":
    sys.exit(main())
