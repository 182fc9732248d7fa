"""Sends vLLM's real front end and engine process a schema that xgrammar cannot cope with."""

import asyncio
import contextlib
import multiprocessing
import resource
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import psutil
from vllm.sampling_params import StructuredOutputsParams

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import PAGED_MODEL, served

_SECONDS_OF_PATIENCE, _STILL_WORKING = 2, 7
# Quick to read, and minutes to compile.
_SLOW = "".join(f"[^{at % 10}]?" for at in range(3000))


def _holding(inner: object) -> dict[str, Any]:
    return {"type": "object", "properties": {"a": inner}, "required": ["a"], "additionalProperties": False}


def _chain(length: int) -> dict[str, Any]:
    links = {f"d{at}": _holding({"$ref": f"#/$defs/d{at + 1}"}) for at in range(length)}
    return {"$defs": {**links, f"d{length}": {"type": "null"}}, "$ref": "#/$defs/d0"}


async def _ask(front_end: Any, **constraint: Any) -> None:
    await served.generate(front_end, structured_outputs=StructuredOutputsParams(**constraint))


async def _after_a_chain(length: int, front_end: Any) -> None:
    await asyncio.gather(_ask(front_end, json=_chain(length)), return_exceptions=True)
    await _ask(front_end, json=_chain(1))


async def _after_a_hang_up(front_end: Any) -> None:
    await _ask(front_end, json=_chain(1))
    slow = asyncio.ensure_future(_ask(front_end, regex=_SLOW))
    await asyncio.sleep(1)
    if slow.done():
        raise RuntimeError(f"the grammar was not slow: {slow.exception()!r}")
    slow.cancel()
    deadline = time.monotonic() + _SECONDS_OF_PATIENCE
    while time.monotonic() < deadline:
        before = _cpu_seconds()
        await asyncio.sleep(0.5)
        if 0 <= _cpu_seconds() - before < 0.05:
            return
    sys.exit(_STILL_WORKING)


def _cpu_seconds() -> float:
    children = psutil.process_iter(["cpu_times"])
    ours = set(psutil.Process().children(recursive=True))
    return sum(
        sum(each.info["cpu_times"][:2]) for each in children if each in ours and each.info["cpu_times"]
    )


def _in_a_server(scenario: Callable[[Any], Awaitable[None]]) -> None:
    async def serve() -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        async with served.serving() as front_end:
            await scenario(front_end)

    served.require_an_engine()
    server = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(serve()))
    server.start()
    engines = set[psutil.Process]()
    while server.is_alive():
        with contextlib.suppress(psutil.Error):
            engines.update(psutil.Process(server.pid).children())
        time.sleep(0.05)
    for engine in engines:  # which outlives a server that crashed
        with contextlib.suppress(psutil.Error):
            engine.kill()
    if server.exitcode == _STILL_WORKING:
        raise Fault(f"the engine still compiles {_SECONDS_OF_PATIENCE} s after the client has left")
    if (server.exitcode or 0) < 0:
        raise Fault(f"the server is killed by signal {-(server.exitcode or 0)}")
    if server.exitcode:
        raise RuntimeError("the server failed in another way")


CASES = Cases(PAGED_MODEL, partial(_in_a_server, partial(_after_a_chain, 3)))
CASES.add("a long chain of references", _in_a_server, partial(_after_a_chain, 15_000))
CASES.add("the client of a slow regex hangs up", _in_a_server, _after_a_hang_up)
