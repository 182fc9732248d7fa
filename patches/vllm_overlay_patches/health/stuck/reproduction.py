"""Holds up a step of an engine in its own process, with the limit set to a second."""

import asyncio
import os
from collections.abc import Callable
from functools import partial

from vllm_overlay import Cases, Fault
from vllm_overlay.settings import BLOCKED_SECONDS, SPINNING_SECONDS
from vllm_overlay_patches.fakes import PAGED_MODEL, logged, served

_SECONDS_OF_PATIENCE = 6


async def _step(action: Callable[[], None], is_stuck: bool) -> None:
    os.environ.update({BLOCKED_SECONDS: "1", SPINNING_SECONDS: "60"})
    seed, log = served.inject(action), logged.from_now_on()
    async with served.serving() as front_end:
        client = asyncio.create_task(served.generate(front_end, seed))
        await asyncio.wait([client], timeout=_SECONDS_OF_PATIENCE if is_stuck else None)
        is_healthy = await served.is_healthy(front_end)
        if not is_stuck:
            if client.exception() or not is_healthy:
                raise Fault("a step that computes is taken for a stuck one")
        elif is_healthy or not client.done():
            raise Fault(f"after {_SECONDS_OF_PATIENCE} s, /health still passes or the client still waits")
        elif (
            "stuck" not in str(getattr(client.exception(), "__cause__", ""))
            or " in block" not in log.getvalue()
        ):
            raise Fault("the client is not told why, or the log does not say where")


CASES = Cases(PAGED_MODEL, lambda: asyncio.run(_step(partial(served.compute, 1.5), is_stuck=False)))
CASES.add("a step never returns", lambda: asyncio.run(_step(served.block, is_stuck=True)), fails_on="0.18-")
