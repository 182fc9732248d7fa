"""How the overlay treats the schemas of JSONSchemaBench, and the answers of its MaskBench folder.

The baseline has grammar-isolation alone, since some of those schemas take all of a machine's memory on stock.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support import QUIET_AND_LOCAL
from tests.support.catalogue import PATCHES
from vllm_overlay import runtime
from vllm_overlay_patches import fakes
from vllm_overlay_patches.common.limits import DEFAULTS
from vllm_overlay_patches.grammar.constraints import validation
from vllm_overlay_patches.routes.limits import sizes


def shares_of_the_limits(schema):
    document = {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}
    body, smallest = json.dumps(document).encode(), DEFAULTS | {"references": 0}
    measured = (*sizes.unparsed(len(body), body, smallest), *sizes.parsed(document, body, smallest))
    return Counter({each.limit: each.amount for each in sorted(measured, key=lambda each: each.amount)})


def verdicts(schemas, overlay):
    """The backend, or else None and why not; and the longest that a check took."""
    from vllm_overlay_patches.fakes import answers, engine
    from vllm_overlay_patches.grammar.isolation.jobs import Job

    os.environ["VLLM_OVERLAY_DISABLE"] = "" if overlay else ",".join(PATCHES.keys() - {"grammar-isolation"})
    runtime.load_as_plugin()
    processor, found, longest = engine.input_processor(engine.engine_config(backend="auto")), {}, 0
    for name, schema in schemas.items():
        began, job = time.monotonic(), Job(lambda: False)
        try:
            params = answers.asking_for(json=schema)
            admitted = job.run(lambda params=params: engine.admit(processor, params))
            found[name] = admitted.sampling_params.structured_outputs._backend, ""
        except Exception as error:
            found[name] = None, " ".join(str(error).split())[:70]
        if job.failure and overlay:
            print(f"{name.name}: {job.failure} It goes to {found[name][0]}.")
        longest = max(longest, time.monotonic() - began)
    return found, longest


def compare_admission(folder):
    schemas = {path: json.loads(path.read_bytes()) for path in sorted(folder.rglob("*.json"))}
    largest = Counter()
    for schema in schemas.values():
        largest |= shares_of_the_limits(schema)
    print(
        f"{len(schemas)} schemas. The largest:",
        *(f"{name} {size} of {DEFAULTS[name]};" for name, size in largest.items()),
    )
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR")
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        fakes.prepare()
        ours, longest = verdicts(schemas, overlay=True)
        # The other patches only ever turn a schema away from xgrammar.
        others = {name: schema for name, schema in schemas.items() if ours[name][0] != "xgrammar"}
        stock = ours | verdicts(others, overlay=False)[0]
    print(f"The longest check took {longest:.1f} s. From the baseline's backend to ours:")
    print(*Counter((stock[name][0], ours[name][0]) for name in schemas).most_common(), sep="\n")
    print(
        *Counter(ours[name][1] for name in schemas if stock[name][0] and not ours[name][0]).most_common(12),
        sep="\n",
    )


def fate_of(value, schema):
    validation.deadline.set(time.thread_time() + 0.25)
    try:
        return "withheld" if validation.first_violation(value, schema) else "sent"
    except Exception:
        return "sent with a warning"


def judge_answers(folder):
    counts, seconds = Counter(), []
    for path in sorted(folder.glob("*.json")):
        sample = json.loads(path.read_bytes())
        has_a_format = '"format"' in json.dumps(sample["schema"])
        for test in sample.get("tests", ()):
            began = time.thread_time()
            found = fate_of(test["data"], sample["schema"])
            seconds += [time.thread_time() - began] * test["valid"]
            note = ", and its schema has a format" * (has_a_format and not test["valid"] and found == "sent")
            counts[f"{'valid' if test['valid'] else 'invalid'}, {found}{note}"] += 1
    print(*(f"{name}: {count}" for name, count in sorted(counts.items())), sep="\n")
    median, most = 1e3 * statistics.median(seconds), 1e3 * max(seconds)
    print(f"A valid instance takes {median:.1f} ms of CPU in the median, and {most:.0f} ms at most.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of JSONSchemaBench")
    checkout = parser.parse_args().checkout
    judge_answers(checkout / "maskbench/data")
    compare_admission(checkout / "data")


if __name__ == "__main__":
    main()
