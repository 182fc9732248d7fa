"""Runs in an API server. It holds requests while their engine is restarted, and then replays them."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

import zmq
from vllm.v1.engine import EngineCoreRequestType

from vllm_overlay_patches.common import counters
from vllm_overlay_patches.compat.clients import reassign
from vllm_overlay_patches.health.restart import hook_points, notices, published
from vllm_overlay_patches.health.restart.engine_state import EngineState
from vllm_overlay_patches.health.restart.journal import Entry, Journal
from vllm_overlay_patches.health.restart.media import Media
from vllm_overlay_patches.health.restart.trials import Trials


def follow(front_end: Any) -> None:
    client = front_end.engine_core
    client._overlay_engines = Engines(client, Journal(front_end.output_processor), Media(front_end.renderer))
    client.input_socket.setsockopt(zmq.ROUTER_HANDOVER, 1)  # a new engine has its predecessor's identity
    for hook_point in (hook_points.SEND_INPUT, hook_points.GET_OUTPUT, hook_points.CALL_UTILITY):
        hook_point.attach(client)


class Engines:
    """This must not refer to `AsyncLLM`, which shuts its engines down when it is collected."""

    def __init__(self, client: Any, journal: Journal, media: Media) -> None:
        self._client, self._journal, self._media = client, journal, media
        self.by_identity = {identity: EngineState(identity) for identity in client.core_engines}
        self._by_rank = dict(zip(client.engine_ranks_managed, self.by_identity.values(), strict=True))
        self.before_replay: Callable[[bytes], Awaitable[None]] | None = None
        """stuck-engine meets a new engine here, before any request can block it."""
        self._trials = Trials(client, self._send)
        self._culprits: dict[str, float] = {}
        published.update(self.by_identity.values())

    def is_any_serving(self) -> bool:
        return any(each.is_serving.is_set() for each in self.by_identity.values())

    def add(self, request: Any, identity: bytes) -> Awaitable[object]:
        """Takes the place of sending a request to the engine that vLLM has chosen."""
        engine, complete = self.by_identity[identity], self._media.completed(request)
        entry = self._journal.add(complete, identity)
        is_first_chunk = entry is not None and entry.arrival is complete
        if engine.is_serving.is_set() and not (self._culprits and is_first_chunk):
            if entry:
                entry.is_in_the_engine = True
            # A restarted engine lacks the multimodal items that its predecessor had cached.
            return self._send(complete if engine.notice.deaths else request, engine)
        if entry and is_first_chunk:
            self._dispatch(entry)
        elif entry:
            self._journal.note_loss(entry)
        return asyncio.sleep(0)

    async def receive(self, get_outputs: Callable[[], Awaitable[Any]]) -> Any:
        """Notices are read here, between two batches, so that each request's tokens are then complete."""
        while True:
            try:
                outputs = await get_outputs()
            except BaseException:
                self._close()
                raise
            engine = self._by_rank[outputs.engine_index]
            if notice := notices.found_in(outputs):
                self._read(notice, engine)
            elif outputs.timestamp > engine.notice.died_at:  # or the replay will produce these tokens
                if self._trials.running:
                    self._trials.note(outputs)
                return outputs

    def _read(self, notice: notices.Notice, engine: EngineState) -> None:
        if not notice.is_newer_than(earlier := engine.notice):
            return
        engine.notice = notice
        if notice.deaths > earlier.deaths:
            self._note_death(engine)
        if notice.deaths and notice.is_ready and notice.stage != earlier.stage:
            engine.rejoining = asyncio.create_task(self._rejoin(engine))
            engine.rejoining.add_done_callback(self._fail_if_it_raised)
        published.update(self.by_identity.values())

    def _note_death(self, engine: EngineState) -> None:
        engine.note_death()
        if self._client.client_index == 0:  # the counts of several API servers are added up
            published.count_restart(engine.notice.cause)
        self._culprits |= engine.notice.culprits
        for request_id, identity in list(getattr(self._client, "reqs_in_flight", {}).items()):
            if identity == engine.identity:
                reassign(self._client, request_id, None)
        for entry in self._journal:
            if entry.engine == engine.identity and entry.is_in_the_engine:
                entry.may_move &= entry.progress is None and not engine.notice.trial_tokens
                self._journal.note_loss(entry)
        self._dispatch_all()
        engine.suspects = [each for each in self._journal if each.engine == engine.identity and each.progress]

    async def _rejoin(self, engine: EngineState) -> None:
        await self._trials.join(engine)
        engine.is_reachable.set()
        if self.before_replay:
            await self.before_replay(engine.identity)
        if engine.notice.trial_tokens:
            await self._trials.search(engine, engine.notice.trial_tokens)
        engine.suspects = []
        engine.open()
        self._dispatch_all()
        published.update(self.by_identity.values())

    def _dispatch_all(self) -> None:
        for entry in self._journal:
            if not entry.is_in_the_engine:
                self._dispatch(entry)

    def _dispatch(self, entry: Entry) -> None:
        """Refuses the request, sends it to an engine that is serving, or leaves it to wait for one."""
        engine, request_id = self.by_identity[entry.engine], entry.arrival.request_id
        reassign(self._client, request_id, None)
        if self._is_a_culprit(entry):
            outcome = counters.CONTAINED if entry.progress else counters.REFUSED
            self._journal.end(entry, "the engine dies whenever it runs", outcome)
            return
        if entry.may_move and not engine.is_serving.is_set():
            engine = random.choice(
                [each for each in self._by_rank.values() if each.is_serving.is_set()] or [engine]
            )
        if engine.is_serving.is_set():
            entry.engine, entry.is_in_the_engine = engine.identity, True
            reassign(self._client, request_id, engine.identity)
            self._send(entry.as_message(), engine)

    def _is_a_culprit(self, entry: Entry) -> bool:
        now = time.monotonic()
        self._culprits = {each: until for each, until in self._culprits.items() if until > now}
        return bool(self._culprits) and entry.fingerprint in self._culprits

    def _send(self, request: Any, engine: EngineState) -> Awaitable[object]:
        """The message is queued by the time that this returns, so the result need not be awaited."""
        send_input: Callable[..., Awaitable[object]] = type(self._client)._send_input
        return send_input(self._client, EngineCoreRequestType.ADD, request, engine.identity)

    def _fail_if_it_raised(self, task: asyncio.Task[None]) -> None:
        """The held requests would wait for ever. This ends the output handler, and so them and the server."""
        if not task.cancelled() and (error := task.exception()):
            self._client.outputs_queue.put_nowait(error)

    def _close(self) -> None:
        """The server is ending. Calls that wait for an engine go on, and get vLLM's own error."""
        for engine in self.by_identity.values():
            if engine.rejoining:
                engine.rejoining.cancel()
            engine.open()
