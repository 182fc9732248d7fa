"""Starts an engine in its own process, and looks for its patches among the API server's metrics."""

import asyncio

from prometheus_client import REGISTRY

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, served

_IN_THE_ENGINE = {"patch": "patch-states", "process": "engine", "state": "applied", "reason": ""}


async def _shows(series: str, labels: dict[str, str]) -> None:
    async with served.serving() as front_end:
        for _ in range(20):
            await served.generate(front_end)
            samples = (each for metric in REGISTRY.collect() for each in metric.samples)
            if any(each.name == series and labels.items() <= each.labels.items() for each in samples):
                return
    raise Fault(f"/metrics has no {series} with {labels}")


CASES = Cases(PAGED_MODEL, lambda: asyncio.run(_shows("vllm:num_requests_running", {})))
CASES.add(
    "a server is up", lambda: asyncio.run(_shows("vllm:overlay_patch_info", _IN_THE_ENGINE)), fails_on="0.18-"
)
