"""Polls the engines while requests are in flight, and fails those requests if an engine is stuck."""

import asyncio
import time
from typing import Any

from vllm_overlay import describe, warn_once
from vllm_overlay.settings import BLOCKED_SECONDS, SPINNING_SECONDS, read_seconds
from vllm_overlay_patches.common import incidents, refusals
from vllm_overlay_patches.common.failures import RequestFailed
from vllm_overlay_patches.compat.front_end import OutputProcessor
from vllm_overlay_patches.health import log, metrics, questions
from vllm_overlay_patches.health.stuck import activity, pulse
from vllm_overlay_patches.health.stuck.standstill import BLOCKED, VERDICTS, Limits, Pulse, Standstill

_LONGEST_TICK = 5
_TICKS_IN_A_LIMIT = 10
_SECONDS_FOR_EVIDENCE = 10


class Watch:
    def __init__(self, client: Any, outputs: OutputProcessor) -> None:
        usual = Limits()
        self._limits = Limits(
            read_seconds(BLOCKED_SECONDS, usual.blocked), read_seconds(SPINNING_SECONDS, usual.spinning)
        )
        self._tick = min(_LONGEST_TICK, min(self._limits) / _TICKS_IN_A_LIMIT)
        self._client, self._outputs = client, outputs
        self._only_reports = refusals.are_only_observed()
        self._engines: dict[bytes, _Engine] = {}
        self._is_needed, self._has_new_request = asyncio.Event(), False
        self._is_needed.set()
        self._publish()

    async def run(self) -> None:
        if restartable := _restartable_engines(self._client):
            restartable.before_replay = self._meet
        try:
            await self._round(0)  # to learn where the engines are while they can still say
            counted_to = time.monotonic()
            while True:
                if not self._is_needed.is_set():
                    await self._is_needed.wait()
                    counted_to = time.monotonic()
                self._is_needed.clear()
                await asyncio.sleep(self._tick)
                began, counted_to = counted_to, time.monotonic()
                # If this process was held up or suspended too, that is not the engine's time.
                await self._round(min(counted_to - began, 2 * self._tick))
        except Exception as error:
            if not self._client.resources.engine_dead:
                warn_once(f"this server will no longer notice a stuck engine: {describe(error)}")
        finally:
            self._engines = {}
            self._publish()

    def note_request(self) -> None:
        self._has_new_request = True
        self._is_needed.set()
        is_stuck = self._engines and all(each.standstill.verdict for each in self._engines.values())
        if is_stuck and refusals.note("stuck-engine", self.complaint()):
            raise self._failure()

    def is_healthy(self) -> bool:
        if getattr(self._client, "client_count", 1) > 1:  # the requests may all be another API server's
            self._is_needed.set()
        return self._only_reports or not self._stuck()

    def complaint(self) -> str:
        seconds = max(self._engines[each].standstill.seconds for each in self._stuck())
        return f"vllm-overlay: the engine is stuck, and has made no progress for {seconds:.0f} s"

    def _failure(self) -> RequestFailed:
        return RequestFailed(f"{self.complaint()}; try again later, or on another server")

    async def _meet(self, name: bytes) -> None:
        """Learns where a restarted engine is, while it can still say."""
        engine = self._engines[name] = _Engine(self._client, name, self._limits)
        await asyncio.wait([engine.ask()], timeout=_SECONDS_FOR_EVIDENCE)
        await engine.judge(0, is_awaited=False)

    async def _round(self, seconds: float) -> None:
        engines = (
            self._engines.get(name) or _Engine(self._client, name, self._limits)
            for name in self._client.core_engines
        )
        self._engines = {each.name: each for each in engines if not each.is_gone()}
        is_awaited, self._has_new_request = self._has_new_request or bool(self._outputs.request_states), False
        if self._engines:
            await asyncio.wait([each.ask() for each in self._engines.values()], timeout=self._tick / 2)
        await asyncio.gather(*(each.judge(seconds, is_awaited) for each in self._engines.values()))
        self._publish()
        if (stuck := self._stuck()) and not self._only_reports:
            self._let_go(stuck)
        if self._outputs.request_states or any(each.is_in_doubt() for each in self._engines.values()):
            self._is_needed.set()

    def _stuck(self) -> list[bytes]:
        return [name for name, each in self._engines.items() if each.standstill.verdict]

    def _let_go(self, stuck: list[bytes]) -> None:
        """vLLM then aborts each request, which the engine will hear of if it ever moves again."""
        engine_of = getattr(self._client, "reqs_in_flight", {})
        for name, state in self._outputs.request_states.items():
            if state.queue is not None and engine_of.get(name, stuck[0]) in stuck:
                state.queue.put(self._failure())

    def _publish(self) -> None:
        meaning = "1 while an engine makes no progress, and /health fails."
        metrics.gauge("vllm:overlay_engine_stuck", meaning).set(bool(self._stuck()))
        for verdict in VERDICTS:
            _freezes().labels(verdict)


class _Engine:
    def __init__(self, client: Any, name: bytes, limits: Limits) -> None:
        self.standstill = Standstill(limits)
        self._client, self.name = client, name
        restartable = _restartable_engines(client)
        self._restarts = restartable and restartable.by_identity[name]
        self._label = f"engine {int.from_bytes(name, 'little')}"
        self._question: asyncio.Task[Any] | None = None
        self._meter: activity.Meter | None = None

    def ask(self) -> asyncio.Task[Any]:
        self._question = self._question or questions.ask(self._client, self.name, pulse.QUESTION)
        return self._question

    def is_gone(self) -> bool:
        """Its keeper is starting another, and has a time limit of its own for that."""
        return bool(self._restarts and not self._restarts.is_reachable.is_set())

    def is_in_doubt(self) -> bool:
        return bool(self.standstill.seconds or (self.standstill.last and self.standstill.last.has_work))

    async def judge(self, seconds: float, is_awaited: bool) -> None:
        if self.is_gone():
            return
        standstill, answer = self.standstill, None
        if self._question and self._question.done():
            answer, self._question = Pulse(*self._question.result()), None
        elif not (is_awaited or self.is_in_doubt()):
            return  # an idle engine may have been suspended
        was_stuck = standstill.verdict
        standstill.note(seconds, answer)
        if was_stuck and not standstill.verdict:
            log.logger.warning("vllm-overlay: %s moves again, and /health passes", self._label)
        if not standstill.verdict:
            await self._measure(seconds)
            if verdict := standstill.due_verdict():
                await self._find_stuck(verdict)

    def _local_pid(self) -> int | None:
        last = self.standstill.last
        return last.pid if last and last.machine == pulse.machine() else None

    async def _measure(self, seconds: float) -> None:
        if not (self.standstill.could_be_blocked() and (pid := self._local_pid())):
            self._meter = None
            return
        self._meter = self._meter or activity.Meter(pid)
        if (work := await asyncio.to_thread(self._meter.read)) is not None:
            self.standstill.note_work(seconds, work)

    async def _find_stuck(self, verdict: str) -> None:
        standstill, (stacks, history) = self.standstill, await self._evidence()
        if verdict == BLOCKED and activity.shows_compiling(stacks):
            standstill.is_compiling = True
            return
        _freezes().labels(verdict).inc()
        seconds, how = standstill.seconds, standstill.describe(verdict)
        summary = f"{self._label} is stuck: no progress for {seconds:.0f} s; {how}"
        log.logger.error("vllm-overlay: %s", summary)
        log.stacks(stacks)
        incident = incidents.Incident(incidents.FREEZE, summary, stacks=stacks, history=history)
        asyncio.get_running_loop().run_in_executor(None, incidents.report, incident)  # a disk can hang too
        if not (self._restarts and await self._restarts.replace()):
            standstill.verdict = verdict
            if not refusals.are_only_observed():
                log.logger.error("vllm-overlay: /health fails until %s moves", self._label)

    async def _evidence(self) -> tuple[dict[str, str], bytes]:
        if pid := self._local_pid():
            return await asyncio.to_thread(pulse.evidence, pid)
        question = questions.ask(self._client, self.name, pulse.EVIDENCE)
        await asyncio.wait([question], timeout=_SECONDS_FOR_EVIDENCE)
        return question.result() if question.done() and not question.exception() else ({}, b"")


def _restartable_engines(client: object) -> Any:
    """Returns engine-restart's record of the engines, or None if they are not restarted."""
    return getattr(client, "_overlay_engines", None)


def _freezes() -> Any:
    return metrics.counter("vllm:overlay_freezes", "Times that an engine was found stuck.", "kind")
