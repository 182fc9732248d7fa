"""Joins a new engine and, if its keeper asks for that, runs each suspect request alone on it.

The keeper knows which request is on trial, and so which one to blame if the engine dies again.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

from vllm_overlay_patches.common import arrivals
from vllm_overlay_patches.health.restart import in_engine
from vllm_overlay_patches.health.restart.engine_state import EngineState

LONGEST_SEARCH_SECONDS = 120
"""Every client waits during a search, so an API server begins no further trial after this time."""
_SECONDS_BETWEEN_POLLS = 0.02
_SECONDS_FOR_AN_ANSWER = 1


class Trials:
    def __init__(self, client: Any, send: Callable[[Any, EngineState], object]) -> None:
        self._client, self._send = client, send
        self.running: dict[str, asyncio.Event] = {}

    async def join(self, engine: EngineState) -> None:
        """ZeroMQ drops what is sent before the new engine has connected, so this may have to ask again."""
        while True:
            # Each new engine greets this socket. Until that is read, the old engine's connection is kept.
            while await self._client.input_socket.poll(0):
                await self._client.input_socket.recv_multipart()
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._whose_turn(engine, has_finished=False), _SECONDS_FOR_AN_ANSWER)
                return

    async def search(self, engine: EngineState, tokens: int) -> None:
        await self._wait_for_turn_of(self._client.client_index, engine)
        deadline = time.monotonic() + LONGEST_SEARCH_SECONDS
        if engine.suspects:
            # If even this kills the engine, no client's request is to blame.
            await self._run(arrivals.canary(engine.suspects[0].arrival), engine)
        # A request that kills an engine usually does so soon after it has arrived.
        for entry in reversed(engine.suspects):
            if time.monotonic() < deadline:
                await self._ask(engine, in_engine.NOTE_TRIAL, entry.fingerprint)
                await self._run(entry.as_trial(tokens), engine)
        await self._ask(engine, in_engine.NOTE_TRIAL, "")
        await self._wait_for_turn_of(in_engine.EVERYONE, engine)

    def note(self, outputs: Any) -> None:
        for output in outputs.outputs:
            if output.finished and (has_ended := self.running.get(output.request_id)):
                has_ended.set()

    async def _run(self, request: Any, engine: EngineState) -> None:
        has_ended = self.running[request.request_id] = asyncio.Event()
        try:
            self._send(request, engine)
            await has_ended.wait()
        finally:
            del self.running[request.request_id]

    async def _wait_for_turn_of(self, client_index: int, engine: EngineState) -> None:
        while await self._whose_turn(engine, has_finished=client_index == in_engine.EVERYONE) != client_index:
            await asyncio.sleep(_SECONDS_BETWEEN_POLLS)

    def _whose_turn(self, engine: EngineState, has_finished: bool) -> Awaitable[int]:
        return self._ask(engine, in_engine.TAKE_TURN, self._client.client_index, has_finished)

    def _ask(self, engine: EngineState, method: str, *arguments: object) -> Awaitable[Any]:
        """This passes by the wrapper that makes other calls wait for the end of a restart."""
        call_utility: Callable[..., Awaitable[Any]] = type(self._client)._call_utility_async
        return call_utility(self._client, method, *arguments, engine=engine.identity)
