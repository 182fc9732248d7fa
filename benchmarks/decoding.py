"""Engines in which 64 requests decode. Each makes the scheduler's calls through `call`, to be timed."""

import contextlib
import inspect
import itertools
import json
from functools import partial
from unittest import mock

from vllm_overlay_patches.compat.queues import hybrids_take_loads
from vllm_overlay_patches.fakes.simulation.history import (
    HYBRID,
    OFFLOADING,
    WINDOWED,
    Arrival,
    Image,
    Setup,
    Text,
)

REQUESTS = 64
SCHEMA = {"type": "array", "items": {"type": "integer"}}
CALLS = ("schedule", "get_grammar_bitmask", "update_from_output", "update_draft_token_ids")
SERVERS = {
    "hybrid": {"layers": HYBRID},
    "images": {"encoder_room": 65},
    "adapters": {"adapters": 2},
    "window-drafts": {"layers": WINDOWED, "drafts": 1, "reads_ahead": True},
    "offloading": {"connector": OFFLOADING},
    "hybrid-offloading": {"layers": HYBRID, "connector": OFFLOADING},
}
"""Those in which a patch stands on something that is done for each request."""


def workloads(servers: list[str] | None, drafts: list[int], waiting: int) -> dict:
    """By label, what makes an engine. It is told whether the patches are on."""
    if servers is not None:
        known = [each for each in servers or SERVERS if each != "hybrid-offloading" or hybrids_take_loads()]
        return {each: partial(Simulated, each, waiting) for each in known}
    return {
        f"{'JSON schema' if structured else 'plain'}, {count} draft tokens": partial(
            Scripted, structured, count, waiting
        )
        for structured, count in itertools.product((False, True), drafts)
    }


class Scripted:
    def __init__(self, structured: bool, drafts: int, waiting: int, overlay: bool) -> None:
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams

        from vllm_overlay_patches.fakes.engine import ScriptedEngine
        from vllm_overlay_patches.fakes.model import encode

        self.structured, self.drafts = structured, drafts
        script = encode(json.dumps(list(range(100))))
        grammar = StructuredOutputsParams(json=SCHEMA) if structured else None
        params = SamplingParams(structured_outputs=grammar, max_tokens=400)
        with contextlib.nullcontext() if overlay else _grammars_that_stay_stocks():
            self.engine = ScriptedEngine(drafts, batch_size=REQUESTS)
            for each in [params] * REQUESTS + [SamplingParams()] * waiting:
                self.engine.add(each, script)
        self.calls = [getattr(self.engine.scheduler, name) for name in CALLS]

    def step(self, call) -> None:
        schedule, get_masks, update, update_drafts = self.calls
        plan = call(schedule)
        masks = call(get_masks, plan)
        call(update, plan, self.engine.sample(plan, masks))
        if self.drafts:
            call(update_drafts, self.engine.draft())
        _check(masks.structured_output_request_ids if self.structured else plan.num_scheduled_tokens)


class Simulated:
    """With asynchronous scheduling, as vLLM has by default: a step is planned before the last is read."""

    def __init__(self, server: str, waiting: int, _overlay: bool) -> None:
        from vllm_overlay_patches.fakes.simulation.playing import Run

        setup = Setup(
            spare_blocks=40 * REQUESTS,
            budget=1024,
            max_num_seqs=REQUESTS,
            async_scheduling=True,
            **SERVERS[server],
        )
        run = Run(setup)
        prompt = (*[Image(3, "a")] * (server == "images"), Text(2))
        for index in range(REQUESTS + waiting):
            run.take(Arrival(f"r{index}", prompt, max_tokens=120, adapter=setup.adapters and 1 + index % 2))
        scheduler, self.executor = run.core.scheduler, run.core.model_executor
        for each in filter(None, (scheduler, getattr(scheduler.connector, "connector_scheduler", None))):
            _keep_its_methods(each)
        self.calls = [getattr(scheduler, name) for name in CALLS]
        plan = scheduler.schedule()
        self.unread = plan, self.executor.execute_model(plan)

    def step(self, call) -> None:
        schedule, get_masks, update, _ = self.calls
        plan = call(schedule)
        call(get_masks, plan)
        call(update, *self.unread)
        self.unread = plan, self.executor.execute_model(plan)
        _check(plan.num_scheduled_tokens)


def _check(served) -> None:
    if len(served) != REQUESTS:
        raise RuntimeError("some requests finished early")


def _grammars_that_stay_stocks():
    """Those made meanwhile are of a copy of their class, which the patches will not reach."""
    from vllm.v1.structured_output import backend_xgrammar

    kind = backend_xgrammar.XgrammarGrammar
    members = {name: each for name, each in vars(kind).items() if not inspect.isgetsetdescriptor(each)}
    return mock.patch.object(backend_xgrammar, kind.__name__, type(kind.__name__, kind.__bases__, members))


def _keep_its_methods(owner) -> None:
    """As they are now, whatever is patched later. Both sides have this done, since it has a cost."""
    kind = type(owner)
    methods = inspect.getmembers(kind, inspect.isfunction)
    owner.__class__ = type(
        kind.__name__, (kind,), {name: inspect.getattr_static(kind, name) for name, _ in methods}
    )
