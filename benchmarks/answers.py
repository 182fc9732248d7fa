"""How grammar-constraints judges MaskBench's valid and invalid instances, and how long that takes."""

import argparse
import json
import statistics
import time
from collections import Counter
from pathlib import Path

from vllm_overlay_patches.grammar.constraints import validation


def verdict(value, schema):
    validation.deadline.set(time.thread_time() + 0.25)
    try:
        return "withheld" if validation.first_violation(value, schema) else "sent"
    except Exception:
        return "sent with a warning"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="maskbench/data in a checkout of JSONSchemaBench")
    counts, seconds = Counter(), []
    for path in sorted(parser.parse_args().folder.glob("*.json")):
        sample = json.loads(path.read_bytes())
        has_a_format = '"format"' in json.dumps(sample["schema"])
        for test in sample.get("tests", ()):
            began = time.thread_time()
            found = verdict(test["data"], sample["schema"])
            seconds += [time.thread_time() - began] * test["valid"]
            note = ", and its schema has a format" * (has_a_format and not test["valid"] and found == "sent")
            counts[f"{'valid' if test['valid'] else 'invalid'}, {found}{note}"] += 1
    print(*(f"{name}: {count}" for name, count in sorted(counts.items())), sep="\n")
    median, most = 1e3 * statistics.median(seconds), 1e3 * max(seconds)
    print(f"A valid instance takes {median:.1f} ms of CPU in the median, and {most:.0f} ms at most.")


if __name__ == "__main__":
    main()
