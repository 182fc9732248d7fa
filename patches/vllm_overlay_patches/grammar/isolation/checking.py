"""Runs vLLM's validation of a grammar in a thread of the API server, and hands admission the result."""

import asyncio
import copy
import hashlib
from collections.abc import Awaitable
from functools import partial
from typing import Any, NamedTuple

from cachetools import LRUCache

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.common import refusals
from vllm_overlay_patches.compat import grammars
from vllm_overlay_patches.grammar.isolation import helpers, program
from vllm_overlay_patches.grammar.isolation.jobs import Job
from vllm_overlay_patches.grammar.isolation.threads import GrammarThreads
from vllm_overlay_patches.hook_points import admission

_VALIDATE, _VERDICT = "SamplingParams._validate_structured_outputs", "_overlay_verdict"
_KEPT_CHARACTERS = 16 << 20


class _Verdict(NamedTuple):
    changes: dict[str, Any]
    """The fields that validation changed, such as the choice of backend."""
    error: Exception | None = None
    is_ours: bool = False


class _Check:
    """One validation, shared by the requests that bring the same grammar at the same time."""

    def __init__(self, threads: GrammarThreads, processor: Any, params: Any) -> None:
        self.waiters = 0
        job = Job(lambda: self.waiters < 0)
        judging = threads.submit(_judge, job, processor, _copied(params))
        self.verdict: asyncio.Future[_Verdict] = asyncio.wrap_future(judging)


class _Checks:
    def __init__(self) -> None:
        self._passed = LRUCache[bytes, _Verdict](_KEPT_CHARACTERS, lambda each: 1000 + len(repr(each)))
        self._running: dict[bytes, _Check] = {}
        self._threads = GrammarThreads(lambda job, *_: job)  # each check is of another grammar

    async def verdict(self, processor: Any, params: Any) -> _Verdict:
        key = hashlib.sha256(ascii(vars(params.structured_outputs)).encode()).digest()
        verdict: _Verdict | None = self._passed.get(key)
        if verdict:
            return verdict
        check = self._running[key] = self._running.get(key) or _Check(self._threads, processor, params)
        check.waiters += 1
        try:
            verdict = await asyncio.shield(check.verdict)
        finally:
            check.waiters -= 1
            if not check.waiters:
                check.waiters = -1
                del self._running[key]
        if not verdict.error and self._passed.getsizeof(verdict) < _KEPT_CHARACTERS:
            self._passed[key] = verdict
        return verdict


def check_off_the_loop(target: Target) -> None:
    sampling = target.at("vllm.sampling_params")
    sampling.find(_VALIDATE)
    sampling.around(_VALIDATE, _unless_judged)
    admission.ARRIVAL.around(target, _with_a_verdict)
    target.after("AsyncLLM.__init__", _start_helpers)


def _start_helpers(_: None, engine: Any) -> None:
    helpers.start_in_a_server(engine.vllm_config)


def _with_a_verdict(proceed: Proceed[Awaitable[object]], engine: Any, params: Any) -> Awaitable[object]:
    async def after_the_check() -> object:
        verdict = await attached(engine, _Checks).verdict(engine.input_processor, params)
        judged = _copied(params)
        vars(judged.structured_outputs).update(verdict.changes, **{_VERDICT: verdict})
        return await proceed(params=judged)

    return after_the_check() if getattr(params, "structured_outputs", None) is not None else proceed()


def _copied(params: Any) -> Any:
    params = copy.copy(params)
    params.structured_outputs = copy.copy(params.structured_outputs)
    return params


def _judge(job: Job, processor: Any, params: Any) -> _Verdict:
    given, validate = dict(vars(params.structured_outputs)), params._validate_structured_outputs
    if grammars.validation_takes_the_model_config(validate):
        validate = partial(validate, processor.model_config)
    try:
        job.run(partial(validate, processor.structured_outputs_config, processor.tokenizer))
    except Exception as error:
        return _Verdict({}, job.failure or error, is_ours=bool(job.failure) or program.TOO_LONG in str(error))
    after = vars(params.structured_outputs).items()
    return _Verdict({name: value for name, value in after if value is not given.get(name)})


def _unless_judged(proceed: Proceed[None], params: Any) -> None:
    if (verdict := getattr(params.structured_outputs, _VERDICT, None)) is None:
        return proceed()
    if verdict.is_ours:
        refusals.note("grammar-isolation", str(verdict.error))
    if verdict.error:
        raise verdict.error.with_traceback(None)
    return None
