"""Each prompt of a batch is a task, and the event loop would run them all before serving other clients."""

import asyncio
from collections.abc import Awaitable

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.common import refusals
from vllm_overlay_patches.hook_points import admission

AT_ONCE = 64


class _Pace:
    def __init__(self) -> None:
        self.admitted = 0
        """The number of prompts admitted in this iteration of the event loop."""
        self.turns = asyncio.Semaphore(AT_ONCE)

    def start_again(self) -> None:
        self.admitted = 0


def take_turns(target: Target) -> None:
    refusals.skip_if_only_observed()
    admission.ARRIVAL.around(target, _paced)


def _paced(proceed: Proceed[Awaitable[object]], engine: object) -> Awaitable[object]:
    pace = attached(engine, _Pace)
    if not pace.admitted:
        asyncio.get_running_loop().call_soon(pace.start_again)
    pace.admitted += 1
    return proceed() if pace.admitted <= AT_ONCE else _in_its_turn(pace, proceed)


async def _in_its_turn(pace: _Pace, proceed: Proceed[Awaitable[object]]) -> object:
    async with pace.turns:
        await asyncio.sleep(0)
    return await proceed()
