"""On a real server, the longest wait between two tokens around a fault, against starting stock again.

One fault is an exception that the engine recovers from, and the other kills the engine's process.
"""

import itertools
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from tests.live import models
from tests.live.server import MODEL_NAME, running
from tests.live.shim import saboteur

FAULTS = 5


def processes_of(server):
    root = psutil.Process(server.process.pid)
    return [root, *root.children(recursive=True)]


def longest_wait(server, seed=None, kill=False) -> float:
    body = {"prompt": "One, two, three,", "max_tokens": 12, "temperature": 0, "seed": seed}
    arrivals = []
    for _ in server.client.completions.create(model=MODEL_NAME, stream=True, **body):
        arrivals.append(time.perf_counter())
        if kill and len(arrivals) == 2:
            next(each for each in processes_of(server) if "EngineCore" in each.cmdline()[0]).kill()
    return max(later - earlier for earlier, later in itertools.pairwise(arrivals))


def megabytes(server) -> float:
    """Pages that several processes share are counted once."""
    return sum(each.memory_full_info().pss for each in processes_of(server)) / 2**20


def main() -> None:
    scratch = Path(tempfile.gettempdir())
    start = partial(running, models.smollm_folder(), {"dtype": "float32"}, scratch=scratch)
    with start(overlay=True) as server:
        calm = statistics.median(longest_wait(server) for _ in range(FAULTS))
        with_a_keeper = megabytes(server)
        recovery = statistics.median(longest_wait(server, saboteur.RAISES_ONCE) for _ in range(FAULTS))
        # The second kill repeats the first, so it also pays for a search for the culprit.
        restart, with_a_search = (longest_wait(server, kill=True) for _ in range(2))
        if [server.metric(f"overlay_{each}_total") for each in ("recoveries", "restarts")] != [FAULTS, 2]:
            raise RuntimeError("the faults did not strike")
    with start(overlay=True, variables={"VLLM_OVERLAY_DISABLE": "engine-restart"}) as server:
        longest_wait(server)
        without_a_keeper = megabytes(server)
    began = time.perf_counter()
    with start(overlay=False) as server:
        server.complete("One, two, three,", max_tokens=1)
        stock = time.perf_counter() - began
    pauses = {"no fault": calm, "recovery": recovery, "restart": restart, "and a search": with_a_search}
    print(f"stock starts and answers in {stock:.1f} s")
    for name, seconds in pauses.items():
        print(f"{name}: {seconds:.2f} s, {seconds / stock:.3f} of that")
    print(f"memory without a keeper: {without_a_keeper:.0f} MB")
    print(f"memory with a keeper: {with_a_keeper / without_a_keeper:.3f} of that")


if __name__ == "__main__":
    main()
