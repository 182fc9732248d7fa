"""Kills an engine that has a standby. No engine may have to start before the answers go on."""

import asyncio
import mmap
import os
from functools import partial
from typing import Any

import prometheus_client

from vllm_overlay import Cases, Fault
from vllm_overlay.versions import among, vllm_version
from vllm_overlay_patches.fakes import PAGED_MODEL, require, served
from vllm_overlay_patches.health.restart import coverage
from vllm_overlay_patches.health.standby import in_keeper

_SECONDS_OF_PATIENCE = 60
_POLLS_IN_A_SECOND = 50


async def _wait_for_a_standby() -> None:
    """On stock, there is no such series."""
    for _ in range(_SECONDS_OF_PATIENCE * _POLLS_IN_A_SECOND):
        if prometheus_client.REGISTRY.get_sample_value("vllm:overlay_standby_ready") != 0:
            return
        await asyncio.sleep(1 / _POLLS_IN_A_SECOND)
    raise Fault("no standby has become ready")


async def _serve(is_killed: bool) -> None:
    require(among(vllm_version(), coverage.RELEASES), f"restart, which is not validated on {vllm_version()}")
    in_keeper.SECONDS_BEFORE_WARMING = 0
    has_died, start = mmap.mmap(-1, 1), served.Worker.__init__

    def die() -> None:
        if is_killed and not has_died[0]:
            has_died[0] = 1
            served.be_killed()

    def start_only_beforehand(worker: Any, *args: Any, **kwargs: Any) -> None:
        if has_died[0]:
            os._exit(1)
        start(worker, *args, **kwargs)

    served.Worker.__init__ = start_only_beforehand  # type: ignore[method-assign, assignment]
    seed = served.inject(die, after_tokens=20)
    async with served.serving(as_a_server=True) as front_end:
        generate = partial(served.generate, front_end, max_tokens=40)
        undisturbed = await generate()
        await _wait_for_a_standby()
        replies = asyncio.gather(generate(seed), return_exceptions=True)
        if (await asyncio.wait_for(replies, _SECONDS_OF_PATIENCE))[0] != undisturbed:
            raise Fault("no engine was ready to finish the answer")


def _survives(is_killed: bool) -> None:
    asyncio.run(_serve(is_killed))


CASES = Cases(PAGED_MODEL, partial(_survives, False))
CASES.add("the engine is killed, and no other can start", _survives, True, fails_on=coverage.RELEASES)
