"""What engine-recovery costs while nothing fails, and how long a fault pauses a stream.

step    the engine core's share of a step with 64 requests, with this patch alone and with none
memory  what the journal holds for live requests, and after they have finished or been aborted
pause   a real server: the longest wait between two tokens around a fault, against restarting stock
"""

import argparse
import gc
import itertools
import os
import random
import statistics
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path
from types import MethodType

from benchmarks.paired import compare
from tests.support import QUIET_AND_LOCAL
from vllm_overlay import patch_statuses, runtime
from vllm_overlay_patches import fakes

REQUESTS = 64
MOST_TOKENS = 100
_CHANCE = random.Random(0)


def new_client(supervised: bool, **options):
    from vllm_overlay_patches.fakes.core import Client, core_config

    os.environ["VLLM_OVERLAY"] = str(int(supervised))
    runtime.load_as_plugin()
    client = Client(core_config(batch_size=REQUESTS, blocks=4000, **options))
    if hasattr(client.core.scheduler, "_overlay_supervisor") != supervised:
        raise RuntimeError("the patch did not follow the switch")
    return client


def time_the_model(client) -> list[float]:
    """The list's one entry grows by the seconds spent in calls to the worker."""
    executor, seconds = client.core.model_executor, [0.0]
    call = executor.collective_rpc

    def timed(*args, **kwargs):
        began = time.perf_counter()
        result = call(*args, **kwargs)
        seconds[0] += time.perf_counter() - began
        return result

    executor.collective_rpc = timed
    return seconds


def one_step(client, in_model: list[float], supervised: bool) -> float:
    """One engine plays both sides, step by step, since two differ by more than the patch costs."""
    from vllm.sampling_params import SamplingParams

    core = client.core
    running = core.scheduler.running
    if not running or running[0].num_output_tokens > MOST_TOKENS:
        core.abort_requests(list(core.scheduler.requests))
        for index in range(REQUESTS):
            client.add(f"Prompt {index}", SamplingParams(max_tokens=400))
        for _ in range(_CHANCE.randint(4, 11)):  # or one side would get all the steps that fill a block
            client.step()
        client.outputs.clear()
    stock_step = core.step if core.batch_queue is None else core.step_with_batch_queue
    step, post_step = (
        (core.step_fn, core.post_step) if supervised else (stock_step, MethodType(type(core).post_step, core))
    )
    in_model[0], began = 0.0, time.perf_counter()
    by_client, ran = step()
    post_step(ran)
    seconds = time.perf_counter() - began - in_model[0]
    if len(by_client[0].outputs) != REQUESTS:
        raise RuntimeError("some requests got no token")
    return seconds


def step(options) -> None:
    for drafts, async_scheduling in itertools.product((0, 3), (False, True)):
        client = new_client(True, drafts=drafts, async_scheduling=async_scheduling)
        label = f"{'asynchronous' if async_scheduling else 'synchronous'}, {drafts} draft tokens"
        compare(label, partial(one_step, client, time_the_model(client)), options.pairs)


def memory(_) -> None:
    from vllm.sampling_params import SamplingParams

    def traced() -> int:
        client.outputs.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    def one_round() -> tuple[int, int]:
        params = SamplingParams(max_tokens=101)
        names = [client.add(f"{index:4} " * 20, params) for index in range(REQUESTS)]
        for _ in range(100):
            client.step()
        live = traced()
        client.core.abort_requests(names[::2])
        client.run()
        return live, traced()

    for supervised in (False, True):
        client = new_client(supervised)
        client.runner._slots = {block: [0] * 16 for block in range(4000)}
        one_round()
        tracemalloc.start()
        rounds = [one_round() for _ in range(5)]
        tracemalloc.stop()
        (live, ended), growth = rounds[-1], rounds[-1][1] - rounds[0][1]
        print(
            f"{'overlay' if supervised else 'stock'}: {(live - ended) / REQUESTS:.0f} bytes for a request "
            f"of 100 + 100 tokens; {growth / (4 * REQUESTS):+.0f} bytes left by each that has ended"
        )


def pause(_) -> None:
    from tests.live import models
    from tests.live.server import MODEL_NAME, running
    from tests.live.shim import saboteur

    def longest_wait(server, seed) -> float:
        body = {"prompt": "One, two, three,", "max_tokens": 8, "temperature": 0, "seed": seed}
        chunks = server.client.completions.create(model=MODEL_NAME, stream=True, **body)
        return max(
            later - earlier for earlier, later in itertools.pairwise(time.perf_counter() for _ in chunks)
        )

    start = partial(
        running, models.smollm_folder(), {"dtype": "float32"}, scratch=Path(tempfile.gettempdir())
    )
    with start(overlay=True) as server:
        calm, paused = (
            statistics.median(longest_wait(server, seed) for _ in range(9))
            for seed in (0, saboteur.RAISES_ONCE)
        )
        if server.metric("overlay_recoveries_total") != 9:
            raise RuntimeError("the faults did not strike")
    began = time.perf_counter()
    with start(overlay=False) as server:
        server.complete("One, two, three,", max_tokens=1)
        restart = time.perf_counter() - began
    print(
        f"restart {restart:.1f} s, fault {paused:.3f} s, no fault {calm:.3f} s: {restart / paused:.0f} times"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("step", "memory", "pause"))
    parser.add_argument("--pairs", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        if options.part != "pause":
            others = {each.name for each in patch_statuses()} - {"engine-recovery", "error-replies"}
            os.environ.update(
                QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR", VLLM_OVERLAY_DISABLE=",".join(others)
            )
            fakes.prepare()
        globals()[options.part](options)


if __name__ == "__main__":
    main()
