"""Judges the overlay by ordinary use: Pydantic schemas and tools, in several languages, through OpenAI's SDK.

It starts a stock and a patched server on loopback. It exits 1 if the overlay fails what stock gets right,
or if its first token takes over 1.1 times as long as on stock and also over 50 ms longer.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from tests.ordinary import examples, judge
from tests.support import RELEASE

RATIO, MARGIN_SECONDS, MOST_TRIES = 1.1, 0.05, 3


def time_both(servers, asker, seed, way, attempt):
    """For the first use and a repeated one, stock's seconds and the overlay's. Empty if stock refuses it."""
    body = asker.request(examples.generate(seed, suffix=f"_{judge.WAYS.index(way)}{attempt}"), way)
    uses = [[judge.seconds_to_the_first_token(each, body) for each in servers] for _ in range(2)]
    return [] if any(None in each for each in uses) else uses


def is_late(stock, patched):
    return patched > max(RATIO * stock, stock + MARGIN_SECONDS)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.ordinary", description=__doc__)
    parser.add_argument("--models", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    asker, problems, times, valid, retried = judge.Asker(), [], [], 0, 0
    with tempfile.TemporaryDirectory() as scratch, judge.two_servers(Path(scratch)) as servers:
        plain = asker.request(examples.Example(examples.Cat, {}), judge.WAYS[0])
        first = [judge.seconds_to_the_first_token(each, plain) for each in servers]
        print("A server's first schema: stock {:.2f} s, patched {:.2f} s".format(*first), flush=True)
        for seed in range(options.first_seed, options.first_seed + options.models):
            for way in judge.WAYS:
                # A machine's noise can delay one request, but it does not do so three times running.
                for attempt in range(MOST_TRIES):
                    uses = time_both(servers, asker, seed, way, attempt)
                    if not any(is_late(*each) for each in uses):
                        break
                    retried += not attempt
                else:
                    problems.append(f"seed {seed}, {way}: the first token is late: {uses}")
                times += [uses] * bool(uses)
                example = examples.generate(seed)
                is_served, harm = judge.compare(servers, example, asker.request(example, way))
                valid += is_served
                problems += [f"seed {seed}, {way}: {harm}"] * bool(harm)
    print(f"vLLM {RELEASE}: stock answers {valid} of {options.models * len(judge.WAYS)} requests validly")
    for name, pairs in zip(("first", "repeated"), zip(*times, strict=True), strict=True):
        added = [1e3 * (patched - stock) for stock, patched in pairs]
        usual = 1e3 * statistics.median(stock for stock, _ in pairs)
        print(
            f"{name} use: stock {usual:.0f} ms, patched {statistics.median(added):+.0f} ms, "
            f"at most {max(added):+.0f} ms"
        )
    print(f"{retried} were timed again. {len(problems)} problems", *problems, sep="\n  ")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
