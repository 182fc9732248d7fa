"""On a real server, the longest wait between two tokens around a fault, against restarting stock."""

import itertools
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.live import models
from tests.live.server import MODEL_NAME, running
from tests.live.shim import saboteur


def main() -> None:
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


if __name__ == "__main__":
    main()
