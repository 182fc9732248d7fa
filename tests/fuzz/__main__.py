"""Hunts for requests that end the engine, hang it, get a 500 or break their grammar. Exits 1 on finding one.

It starts its own server, on loopback and on the CPU, and talks to no other.
"""

import argparse
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from tests.fuzz import offline, online
from tests.fuzz.requests import generate
from tests.live import models
from tests.support import RELEASE


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--deaths", type=int, default=5, help="give up after so many")
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--offline", action="store_true", help="use the offline API in place of HTTP")
    way.add_argument("--routes", choices=online.SERVERS, help="generate from such a server's own description")
    parser.add_argument("--stock", action="store_true", help="switch the overlay off")
    options = parser.parse_args()
    scratch = Path(tempfile.mkdtemp(prefix="fuzz-"))
    models.in_subprocess(models.write_miniature, scratch / "model")
    seeds = range(options.first_seed, options.first_seed + options.requests)
    fuzz = offline.fuzz if options.offline else partial(online.fuzz, kind=options.routes)
    outcomes, last = Counter(), None
    for last, outcome, detail in fuzz(scratch / "model", scratch, seeds, not options.stock, options.deaths):
        outcomes[outcome] += 1
        if outcome not in online.FINE:
            request = f"seed {last}" if options.routes else generate(last, not options.offline)
            print(f"{outcome}: {detail!a}\n  {request!a:.400}", flush=True)
    print(f"vLLM {RELEASE}, to seed {last}: {dict(outcomes)}. Server logs are in {scratch}")
    return int(bool(outcomes.keys() - online.FINE))


if __name__ == "__main__":
    sys.exit(main())
