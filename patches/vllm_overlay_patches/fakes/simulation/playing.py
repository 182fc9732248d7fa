"""Runs a history. Every request must end with the tokens that it gets alone, and leak nothing."""

import itertools
import queue
import traceback
from collections import defaultdict
from pathlib import Path
from typing import Any

from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.pooling_params import PoolingParams
from vllm.sampling_params import SamplingParams
from vllm.v1.engine.core import EngineCoreProc
from vllm.v1.request import Request

from vllm_overlay import Fault
from vllm_overlay_patches.fakes.engine import call_with_known
from vllm_overlay_patches.fakes.simulation import audit, building, excuses, language
from vllm_overlay_patches.fakes.simulation.history import Abort, Arrival, Event, Pause, Reset, Setup, Text

MOST_STEPS, MOST_IDLE_STEPS = 3000, 90


def check(setup: Setup, *events: Event) -> None:
    """Runs a history as a case of `verify`."""
    play(setup, *events)


def check_hybrid_load(setup: Setup, *events: Event) -> None:
    """Like `check`, for a KV connector's hit on Mamba layers, which older releases refuse."""
    building.require_loads_for_hybrids()
    play(setup, *events)


def play(setup: Setup, *events: Event) -> int:
    """Raises `Fault`, or returns a digest of the steps."""
    run = Run(setup)
    try:
        for event in events:
            run.take(event)
        run.finish()
    except Fault:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        if Path(place.filename).parent == Path(__file__).parent and type(error).__name__ != "WorkerDies":
            raise
        raise Fault(
            f"the engine dies: {type(error).__name__} in {place.name}: {error or place.line}"
        ) from error
    run.judge()
    return int(run.core.model_executor.digest)


class Run:
    def __init__(self, setup: Setup) -> None:
        self.core, self._setup = building.start(setup), setup
        self._turns: defaultdict[str, list[Arrival]] = defaultdict(list)
        self._tokens: defaultdict[str, list[int]] = defaultdict(list)
        self._endings: defaultdict[str, int] = defaultdict(int)
        self.errors: dict[str, str] = {}
        self._aborted: set[str] = set()
        self._requests: list[Any] = []
        self._clock = itertools.count()

    def take(self, event: Event) -> None:
        if isinstance(event, Reset):
            self._reset(event.connector)
        elif isinstance(event, Pause):
            self._pause(event.mode)
        elif isinstance(event, Abort):
            self._aborted.add(event.name)
            self.core.abort_requests([event.name])
        elif isinstance(event, int):
            for _ in range(event):
                self._step()
        elif self._is_open(event.name):
            self._turns[event.name].append(event)
            if event.load and hasattr(self.core.scheduler.connector, "offers"):
                self.core.scheduler.connector.offers[event.name] = event.load
            if event.sent_in and hasattr(self.core.scheduler.connector, "to_send"):
                self.core.scheduler.connector.to_send[event.name] = event.sent_in
            self._requests.append(self._request(event))
            self.core.add_request(self._requests[-1])

    def finish(self) -> None:
        for name, turns in self._turns.items():
            if turns[0].is_turn and self._is_open(name) and name in self.core.scheduler.requests:
                self.core.add_request(self._request(Arrival(name, (Text(1),))))
        self._run_out()
        # An older engine rests while an ended request has a transfer, and frees its blocks when work comes.
        if self.core.scheduler.requests and not self.core.scheduler.has_requests():
            self.take(Arrival("later", (Text(1),), max_tokens=100))
            self._run_out()

    def as_a_server(self) -> Any:
        """The same core, with the methods that it has in a process of its own, but no sockets."""
        server = object.__new__(EngineCoreProc)
        server.__dict__ = vars(self.core)
        server.engines_running, server.output_queue, server._idle_state_callbacks = False, queue.Queue(), []
        return server

    def _run_out(self) -> None:
        idle, executor = 0, self.core.model_executor
        for _ in range(MOST_STEPS):
            before = executor.tokens_computed
            if not self._step():
                return
            idle = idle + 1 if executor.tokens_computed == before else 0
            if idle > MOST_IDLE_STEPS:
                break
        if left := [each for each in self.core.scheduler.requests.values() if not each.is_finished()]:
            states = (
                f"{each.request_id} is {each.status.name} at {each.num_computed_tokens}" for each in left
            )
            raise Fault(
                f"the engine {'stalls' if idle > MOST_IDLE_STEPS else 'goes in circles'}: {', '.join(states)}"
            )

    def judge(self) -> None:
        for name, turns in self._turns.items():
            answers, got = language.answers(turns), self._tokens[name]
            wanted = [token for answer in answers for token in answer or ()]
            if self._setup.pooling:
                values = language.embedded(*language.spelt(turns[0].prompt))
                wanted = [language.word(language.states(values, turns[0].adapter)[-1])]
            if self._is_open(name) and self._endings[name] < len(turns):
                raise Fault(f"a request never ends: {name}")
            if got != (wanted if self._is_open(name) else wanted[: len(got)]):
                raise Fault(f"an answer is wrong: {name} gets {got}, not {wanted}")
            if name in self.errors and not excuses.may_fail(self._setup, self.core, name, self._turns):
                raise Fault(f"a request fails for no reason: {name}: {self.errors[name]}")
        scheduler = self.core.scheduler
        encoder = scheduler.encoder_cache_manager
        if scheduler.requests or scheduler.kv_cache_manager.usage:
            raise Fault(f"blocks or requests are never freed: {list(scheduler.requests)}")
        if encoder.num_freeable_slots != encoder.cache_size:
            raise Fault("images are never freed")
        if spoilt := getattr(scheduler.connector, "spoilt", None):
            raise Fault(f"a block is overwritten before it is sent: {spoilt}")
        if audit.has_a_wrong_block(self.core, self._requests):
            raise Fault("the prefix cache holds a wrong block")

    def _is_open(self, name: str) -> bool:
        return name not in self._aborted and name not in self.errors

    def _reset(self, connector: bool) -> None:
        try:
            self.core.reset_prefix_cache(reset_running_requests=True, reset_connector=connector)
        except RuntimeError as error:  # its caller is told, and the engine goes on
            if "Failed to reset KV cache" not in str(error):
                raise

    def _pause(self, mode: str) -> None:
        server = self.as_a_server()
        if mode == "abort":
            self._aborted.update(self.core.scheduler.requests)
        try:
            paused = server.pause_scheduler(mode)
            self._run_out()
            server._notify_idle_state_callbacks()
            if paused:
                paused.result(timeout=0)
        except RuntimeError as error:
            if "Failed to reset KV cache" not in str(error):
                raise
            raise Fault("a pause fails: the cache cannot be emptied") from error
        server.resume_scheduler()

    def _step(self) -> bool:
        """Steps the engine only if a server's busy loop would."""
        if not (self.core.scheduler.has_requests() or self.core.batch_queue):
            return False
        by_client, ran = self.core.step_fn()
        for output in (each for batch in (by_client or {}).values() for each in batch.outputs):
            name, pooled = output.request_id, output.pooling_output
            self._tokens[name] += output.new_token_ids if pooled is None else pooled.tolist()
            self._endings[name] += output.finish_reason is not None
            if str(output.finish_reason) == "error":
                self.errors[name] = str(output.stop_reason)
        self.core.post_step(ran)
        return True

    def _request(self, arrival: Arrival) -> Any:
        tokens, pictures = language.spelt(arrival.prompt)
        params = SamplingParams(max_tokens=arrival.max_tokens, stop_token_ids=language.STOPS * arrival.stops)
        params.skip_reading_prefix_cache = arrival.wants_no_hit
        params.extra_args = {"kv_transfer_params": {"do_remote_decode": True}} if arrival.sent_in else None
        images = [
            MultiModalFeatureSpec({}, "image", image.name, PlaceholderRange(offset, image.length))
            for offset, image in pictures
        ]
        adapter = arrival.adapter and LoRARequest(f"adapter {arrival.adapter}", arrival.adapter, "nowhere")
        return call_with_known(
            Request,
            request_id=arrival.name,
            prompt_token_ids=tokens,
            sampling_params=None if self._setup.pooling else params,
            pooling_params=PoolingParams(task="embed") if self._setup.pooling else None,
            arrival_time=next(self._clock),
            mm_features=images,
            lora_request=adapter or None,
            priority=arrival.priority,
            block_hasher=self.core.request_block_hasher,
            resumable=arrival.is_turn,
        )
