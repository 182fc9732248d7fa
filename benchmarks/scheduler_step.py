"""What the overlay adds to a scheduler step with 64 requests, with and without a grammar.

Each measurement is a fork that switches the patches on or off, and makes an engine of its own. Only vLLM's
own calls are timed.
"""

import argparse
import gc
import itertools
import json
import os
import random
import statistics
import tempfile
import time
from functools import partial

from benchmarks.paired import compare, in_fork
from tests.support import QUIET_AND_LOCAL
from tests.support.catalogue import PATCHES
from vllm_overlay import patch_statuses, runtime
from vllm_overlay_patches import stand_ins

REQUESTS = 64
UNTIMED, STEPS = 20, 48
SCHEMA = {"type": "array", "items": {"type": "integer"}}


def median_step(drafts: int, structured: bool, waiting: int, overlay: bool) -> float:
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    from vllm_overlay_patches.stand_ins.engine import ScriptedEngine
    from vllm_overlay_patches.stand_ins.model import encode

    os.environ["VLLM_OVERLAY"] = str(int(overlay))
    runtime.load_as_plugin()
    if any(status.state == "applied" for status in patch_statuses()) != overlay:
        raise RuntimeError("the patches did not follow the switch")
    # Or all forks of one side lay their objects out alike, which is worth a percent, either way.
    _padding = [bytes(size) for size in range(1, 2000, 16) for _ in range(random.randrange(100))]
    engine = ScriptedEngine(drafts, batch_size=REQUESTS)
    script, scheduler = encode(json.dumps(list(range(100)))), engine.scheduler
    grammar = StructuredOutputsParams(json=SCHEMA) if structured else None
    params = SamplingParams(structured_outputs=grammar, max_tokens=400)
    for each in [params] * REQUESTS + [SamplingParams()] * waiting:
        engine.add(each, script)
    for _ in range(UNTIMED):  # the prefill, and the interpreter's warming up
        engine.step()
    seconds = []

    def timed(call, *arguments):
        began = time.perf_counter()
        result = call(*arguments)
        seconds[-1] += time.perf_counter() - began
        return result

    for _ in range(STEPS):
        seconds.append(0.0)
        plan = timed(scheduler.schedule)
        masks = timed(scheduler.get_grammar_bitmask, plan)
        timed(scheduler.update_from_output, plan, engine.sample(plan, masks))
        if drafts:
            timed(scheduler.update_draft_token_ids, engine.draft())
    if len(masks.structured_output_request_ids if structured else plan.num_scheduled_tokens) != REQUESTS:
        raise RuntimeError("some requests finished early")
    return statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--drafts", type=int, nargs="+", default=[0, 3])
    parser.add_argument("--waiting", type=int, default=0, help="further requests, in the queue")
    families = {patch.family for patch in PATCHES.values()}
    parser.add_argument("--families", nargs="+", choices=families, default=families, help="the rest are off")
    options = parser.parse_args()
    os.environ["VLLM_OVERLAY_DISABLE"] = ",".join(families.difference(options.families))
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR")
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        stand_ins.prepare()
        gc.freeze()
        for structured, drafts in itertools.product((True, False), options.drafts):
            label = f"{'JSON schema' if structured else 'plain'}, {drafts} draft tokens"
            compare(label, partial(in_fork, median_step, drafts, structured, options.waiting), options.pairs)


if __name__ == "__main__":
    main()
