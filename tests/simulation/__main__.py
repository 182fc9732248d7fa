"""Plays seeded histories on stock and patched, with engine-recovery off.

It exits 1 if one fails with the overlay, or if one that stock gets right takes other steps.
"""

import argparse
import json
import os
import sys
import tempfile

from tests.simulation.sides import ON_PURPOSE, compare, show, two_sides
from tests.support import QUIET_AND_LOCAL, RELEASE
from vllm_overlay_patches import fakes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument(
        "--shrink", type=int, default=1, help="how many faults of each kind to shrink and show"
    )
    parser.add_argument("--without", nargs="+", default=[], metavar="NAME", help="switch these patches off")
    options = parser.parse_args()
    os.environ.update(QUIET_AND_LOCAL)
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        fakes.prepare()
        with two_sides(options.without) as stock:
            on_stock, troubles = compare(range(options.first, options.first + options.histories), stock)
            ours = {kind: len(seeds) for kind, seeds in troubles.items()}
            troubles.pop(ON_PURPOSE, None)
            for kind, seeds in troubles.items():
                print(f"\n{len(seeds)} times, {kind}: {seeds[:10]}")
                for seed in seeds[: options.shrink]:
                    show(seed, kind, stock)
    print(json.dumps({"vllm": RELEASE, "histories": options.histories, "stock": on_stock, "overlay": ours}))
    return int(bool(troubles))


if __name__ == "__main__":
    sys.exit(main())
