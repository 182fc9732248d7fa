"""Which JSON schemas in a folder, such as JSONSchemaBench, the overlay treats otherwise than stock does.

The baseline has grammar-isolation alone, since some of those schemas take all of a machine's memory on stock.
"""

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support import QUIET_AND_LOCAL
from tests.support.catalogue import PATCHES
from vllm_overlay import runtime
from vllm_overlay_patches import fakes
from vllm_overlay_patches.routes.limits import sizes


def shares_of_the_limits(schema):
    document = {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}
    body, smallest = json.dumps(document).encode(), sizes.DEFAULTS | {"references": 0}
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    schemas = {path: json.loads(path.read_bytes()) for path in sorted(folder.rglob("*.json"))}
    largest = Counter()
    for schema in schemas.values():
        largest |= shares_of_the_limits(schema)
    print(
        f"{len(schemas)} schemas. The largest:",
        *(f"{name} {size} of {sizes.DEFAULTS[name]};" for name, size in largest.items()),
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


if __name__ == "__main__":
    main()
