"""On a real server, the longest wait between two tokens around a fault, against starting stock again.

One fault is an exception that the engine recovers from. The other kills the engine's process, which is then
restarted, or is replaced by a standby.
"""

import itertools
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.live import models
from tests.live.server import MODEL_NAME, running
from tests.live.shim import saboteur

FAULTS = 5
IDLE_SECONDS, PAIRS = 10, 12


def gaps(server, seed=None, kill=False) -> list[float]:
    body = {"prompt": "One, two, three,", "max_tokens": 12, "temperature": 0, "seed": seed}
    arrivals, (engine,) = [], server.processes("EngineCore")
    for _ in server.client.completions.create(model=MODEL_NAME, stream=True, **body):
        arrivals.append(time.perf_counter())
        if kill and len(arrivals) == 2:
            engine.kill()
    return [later - earlier for earlier, later in itertools.pairwise(arrivals)]


def longest_wait(server, seed=None, kill=False) -> float:
    return max(gaps(server, seed, kill))


def speed_beside(server, standby) -> float:
    """The standby is in turn idle and suspended, since the machine's speed drifts."""
    ratios = []
    for _ in range(PAIRS):
        standby.suspend()
        alone = sum(gaps(server))
        standby.resume()
        ratios.append(alone / sum(gaps(server)))
    return statistics.median(ratios)


def measure_the_standby(server) -> tuple[float, dict[str, float]]:
    """Returns the pause of a takeover, and what the standby costs."""
    server.wait_for_the_standby()
    (standby,), megabytes = server.processes("Standby"), server.megabytes()
    beside_it, before = speed_beside(server, standby), sum(standby.cpu_times())
    time.sleep(IDLE_SECONDS)
    idle = (sum(standby.cpu_times()) - before) / IDLE_SECONDS
    pause, warming = longest_wait(server, kill=True), []
    while not server.metric("overlay_standby_ready"):
        is_warming, answer = server.processes("Standby"), gaps(server)
        warming += answer if is_warming else []
    afterwards = [each for _ in range(FAULTS) for each in gaps(server)]
    server.processes("Standby")[0].kill()
    gaps(server)
    return pause, {
        "share of a core that an idle standby uses": idle,
        "speed beside an idle standby, over that beside a suspended one": beside_it,
        "speed while a standby warms up, over that afterwards": statistics.mean(afterwards)
        / statistics.mean(warming),
        "memory with a standby, over that without one": megabytes / server.megabytes(),
    }


def main() -> None:
    scratch = Path(tempfile.gettempdir())
    start = partial(running, models.smollm_folder(), {"dtype": "float32"}, scratch=scratch)
    with start(overlay=True) as server:
        calm = statistics.median(longest_wait(server) for _ in range(FAULTS))
        with_a_keeper = server.megabytes()
        recovery = statistics.median(longest_wait(server, saboteur.RAISES_ONCE) for _ in range(FAULTS))
        # The second kill repeats the first, so it also pays for a search for the culprit.
        restart, with_a_search = (longest_wait(server, kill=True) for _ in range(2))
        if [server.metric(f"overlay_{each}_total") for each in ("recoveries", "restarts")] != [FAULTS, 2]:
            raise RuntimeError("the faults did not strike")
    with start(overlay=True, variables={"VLLM_OVERLAY_DISABLE": "engine-restart"}) as server:
        longest_wait(server)
        without_a_keeper = server.megabytes()
    with start(overlay=True, variables={"VLLM_OVERLAY_ENABLE": "engine-standby"}) as server:
        takeover, costs = measure_the_standby(server)
    began = time.perf_counter()
    with start(overlay=False) as server:
        server.complete("One, two, three,", max_tokens=1)
        stock = time.perf_counter() - began
    pauses = {"no fault": calm, "recovery": recovery, "restart": restart, "and a search": with_a_search}
    pauses["takeover"] = takeover
    print(f"stock starts and answers in {stock:.1f} s")
    for name, seconds in pauses.items():
        print(f"{name}: {seconds:.2f} s, {seconds / stock:.3f} of that")
    print(f"memory without a keeper: {without_a_keeper:.0f} MB")
    print(f"memory with a keeper: {with_a_keeper / without_a_keeper:.3f} of that")
    for name, ratio in costs.items():
        print(f"{name}: {ratio:.3f}")


if __name__ == "__main__":
    main()
