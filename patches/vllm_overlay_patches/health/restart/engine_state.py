"""What an API server knows of one engine: whether it is there, and how to call it across a restart."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from typing import Any

from vllm_overlay_patches.health.restart import signals, utilities
from vllm_overlay_patches.health.restart.notices import Notice

_ATTEMPTS = 2
_SECONDS_FOR_THE_KEEPER = 5


class EngineState:
    def __init__(self, identity: bytes) -> None:
        self.identity = identity
        self.notice = Notice()
        self.is_reachable = asyncio.Event()
        self.is_serving = asyncio.Event()
        """It is reachable, and any search for a culprit is over."""
        self._has_died = asyncio.Event()
        self.suspects: list[Any] = []
        """The journal's entries that were in the engine when it died."""
        self.rejoining: asyncio.Task[None] | None = None
        self.open()

    def open(self) -> None:
        self.is_reachable.set()
        self.is_serving.set()

    def note_death(self) -> None:
        self.is_reachable.clear()
        self.is_serving.clear()
        self._has_died.set()
        self._has_died = asyncio.Event()
        if self.rejoining:
            self.rejoining.cancel()

    async def call(self, call_utility: Callable[[], Awaitable[Any]], method: str) -> Any:
        """A call may be repeated, since the keeper restarts no engine in which it has left any state."""
        gate = self.is_reachable if method.startswith(utilities.OURS) else self.is_serving
        attempts = 0
        # The overlay's own questions cannot be what kills an engine.
        while attempts < _ATTEMPTS or gate is self.is_reachable:
            attempts += 1
            while not gate.is_set():
                await gate.wait()
            reply, death = asyncio.ensure_future(call_utility()), asyncio.create_task(self._has_died.wait())
            try:
                await asyncio.wait([reply, death], return_when=asyncio.FIRST_COMPLETED)
                if reply.done():
                    return reply.result()
            finally:
                reply.cancel()
                death.cancel()
        raise RuntimeError(f"vllm-overlay: the engine died {_ATTEMPTS} times during a call of {method}")

    async def replace(self) -> bool:
        """Asks the keeper to restart this engine. Returns False if there is no keeper, or if it declines."""
        has_died = self._has_died
        if self.notice.keeper_pid and self.is_reachable.is_set():
            with contextlib.suppress(ProcessLookupError, asyncio.TimeoutError):
                os.kill(self.notice.keeper_pid, signals.REPLACE_THE_ENGINE)
                await asyncio.wait_for(has_died.wait(), _SECONDS_FOR_THE_KEEPER)
        return not self.is_reachable.is_set() or has_died.is_set()
