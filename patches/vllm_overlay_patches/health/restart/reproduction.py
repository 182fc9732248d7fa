"""Ends the engine's process under running requests, which must get the tokens that they get undisturbed."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from vllm_overlay import Cases, Fault
from vllm_overlay.versions import among, vllm_version
from vllm_overlay_patches.fakes import PAGED_MODEL, require, served
from vllm_overlay_patches.health.restart import coverage

_PROMPTS = ("A first prompt, which fills a block", "A second one", "Answer:")
_SECONDS_OF_PATIENCE = 60


async def _answers(front_end: Any, last_seed: int | None) -> list[object]:
    seeds = (None, None, last_seed)
    requests = map(partial(served.generate, front_end, max_tokens=40), seeds, _PROMPTS)
    return await asyncio.wait_for(asyncio.gather(*requests, return_exceptions=True), _SECONDS_OF_PATIENCE)


async def _serve(action: Callable[[], object], is_a_culprit: bool) -> None:
    require(among(vllm_version(), coverage.RELEASES), f"restart, which is not validated on {vllm_version()}")
    seed = served.inject(action if is_a_culprit else served.only_once(action), after_tokens=20)
    async with served.serving(as_a_server=True) as front_end:
        undisturbed, answers = await _answers(front_end, None), await _answers(front_end, seed)
        if not await served.is_healthy(front_end):
            raise Fault("the server has died with its engine")
        if is_a_culprit and not isinstance(answers.pop(), Exception):
            raise Fault("the request that kills the engine gets no error")
        if answers != undisturbed[: len(answers)]:
            raise Fault(f"the answers have changed: {answers}")


def _survives(action: Callable[[], object], is_a_culprit: bool = False) -> None:
    asyncio.run(_serve(action, is_a_culprit))


CASES = Cases(PAGED_MODEL, partial(_survives, lambda: None))
_add = partial(CASES.add, fails_on=coverage.RELEASES)
_add("the engine loses its device", _survives, served.lose_the_device)
_add("the engine is killed", _survives, served.be_killed)
_add("one request always crashes the engine", _survives, served.crash, True)
