"""What the health family costs while all is well.

step  the engine core's share of a step with 64 requests, with this family alone and with none
idle  the processor time of a real server that has nothing to do, beside stock's in the same minutes
"""

import argparse
import itertools
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from benchmarks.paired import compare
from benchmarks.recovery import REQUESTS, one_step, time_the_model
from tests.support import QUIET_AND_LOCAL
from vllm_overlay import runtime
from vllm_overlay_patches import fakes


def watched_step(client, in_model: list[float], watcher, is_watched: bool) -> float:
    attributes = vars(client.core.model_executor)
    attributes.pop("execute_model", None)
    if is_watched:
        attributes["execute_model"] = watcher
    return one_step(client, in_model, supervised=False)


def step(options) -> None:
    others = [each.name for each in runtime.load_catalogue().patches.values() if each.family != "health"]
    os.environ.update(QUIET_AND_LOCAL, VLLM_LOGGING_LEVEL="ERROR", VLLM_OVERLAY_DISABLE=",".join(others))
    fakes.prepare()
    from vllm_overlay_patches.fakes.core import Client, core_config

    for drafts, async_scheduling in itertools.product((0, 3), (False, True)):
        client = Client(
            core_config(batch_size=REQUESTS, blocks=4000, drafts=drafts, async_scheduling=async_scheduling)
        )
        watcher = vars(client.core.model_executor)["execute_model"]
        label = f"{'asynchronous' if async_scheduling else 'synchronous'}, {drafts} draft tokens"
        compare(label, partial(watched_step, client, time_the_model(client), watcher), options.pairs)


def processor_seconds(server) -> float:
    root = psutil.Process(server.process.pid)
    return sum(sum(each.cpu_times()[:2]) for each in (root, *root.children(recursive=True)))


def idle(options) -> None:
    from tests.live import models
    from tests.live.server import running

    scratch = Path(tempfile.gettempdir())
    models.in_subprocess(models.write_miniature, scratch / "model")
    start = partial(running, scratch / "model", {"dtype": "float32"}, scratch=scratch)
    with start(overlay=False) as stock, start(overlay=True) as overlay:
        for server in (stock, overlay):
            server.complete("Hello", max_tokens=2)
        time.sleep(20)  # vLLM logs twice more, and the watch takes its last pulse
        before = [processor_seconds(each) for each in (stock, overlay)]
        time.sleep(options.seconds)
        for name, server, earlier in zip(("stock", "overlay"), (stock, overlay), before, strict=True):
            print(f"{name}: {processor_seconds(server) - earlier:.2f} s in {options.seconds} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("step", "idle"))
    parser.add_argument("--pairs", type=int, default=4000)
    parser.add_argument("--seconds", type=int, default=180)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        globals()[options.part](options)


if __name__ == "__main__":
    main()
