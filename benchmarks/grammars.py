"""The time to a structured request's first token on two live servers, stock and patched."""

import argparse
import contextlib
import itertools
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.paired import compare
from tests.fuzz.online import QUICK_RUNNER
from tests.live import models
from tests.live.server import running


def schema(name):
    kinds = ({"type": "string"}, {"type": "integer"}, {"enum": ["low", "high"]}, {"type": "boolean"})
    fields = {f"{name} {at}": kinds[at % len(kinds)] for at in range(6)}
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def first_token(servers, names, overlay):
    name = next(names[overlay])
    constraint = {} if name is None else {"structured_outputs": {"json": schema(name)}}
    began = time.perf_counter()
    servers[overlay].complete("Describe the tide:", max_tokens=1, **constraint)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    pairs = parser.parse_args().pairs
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        start = partial(running, models.smollm_folder(), {"dtype": "float32"}, variables=QUICK_RUNNER)
        servers = [stack.enter_context(start(overlay, scratch)) for overlay in (False, True)]
        compare("no schema", partial(first_token, servers, [itertools.repeat(None)] * 2), pairs)
        first = [first_token(servers, [iter("a"), iter("a")], overlay) for overlay in (False, True)]
        print(f"the server's first schema: stock {first[0]:.2f} s, patched {first[1]:.2f} s")
        compare("a schema seen before", partial(first_token, servers, [itertools.repeat("a")] * 2), pairs)
        compare("a new schema", partial(first_token, servers, [itertools.count(), itertools.count()]), pairs)


if __name__ == "__main__":
    main()
