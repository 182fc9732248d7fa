"""vLLM's data-parallel supervisor ends every rank when one answers 503, but a stuck rank may recover."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from vllm_overlay import Proceed, Target, attached

_SIGN_OF_A_STUCK_RANK = "\nvllm:overlay_engine_stuck 1"


class _StuckPorts(set[int]):
    """The ports of one supervisor's ranks that are stuck."""


def spare_the_other_ranks(target: Target) -> None:
    target.around("_probe_endpoint", partial(_probe, target.get("_child_base_url")))


async def _probe(
    url_of: Callable[[Any, int], str], proceed: Proceed[Awaitable[bool]], session: Any, args: Any, port: int
) -> bool:
    stuck = attached(args, _StuckPorts)
    if is_healthy := await proceed():
        stuck.discard(port)
    elif await _is_stuck(session, url_of(args, port)):
        stuck.add(port)
        return len(stuck) < int(args.data_parallel_size_local)  # once none serves, a restart loses nothing
    return is_healthy


async def _is_stuck(session: Any, url: str) -> bool:
    with contextlib.suppress(Exception):
        async with session.get(f"{url}/metrics", ssl=False) as response:  # as vLLM asks its own children
            return _SIGN_OF_A_STUCK_RANK in await response.text()
    return False
