"""Breaks EngineCore from inside, beside requests that must get the tokens that they get undisturbed."""

import functools
from collections.abc import Callable
from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.request import Request

from vllm_overlay import Cases, Fault
from vllm_overlay.versions import vllm_version
from vllm_overlay_patches.engine.recovery import coverage
from vllm_overlay_patches.fakes import PAGED_MODEL, require
from vllm_overlay_patches.fakes.answers import asking_for
from vllm_overlay_patches.fakes.core import Client, NeverEnds, core_config

SUSPECT = "suspect"
PROMPTS = {"plain": "A first prompt, which fills a block", SUSPECT: "A second one", "json": "Answer:"}


class Injected(Exception):
    pass


def raise_after(owner: type, method: str, when: Callable[..., object], times: int | None = None) -> None:
    """The method does its work first, so that the fault leaves something half done."""
    stock = getattr(owner, method)
    raised: list[str] = []

    @functools.wraps(stock)
    def broken(*args: Any, **kwargs: Any) -> object:
        result = stock(*args, **kwargs)
        if len(raised) != times and when(*args):
            raised.append(method)
            raise Injected
        return result

    setattr(owner, method, broken)


def _serve(client: Client, prompts: dict[str, str] = PROMPTS) -> dict[str, tuple[list[int], list[str]]]:
    client.outputs.clear()
    for name, prompt in prompts.items():
        client.add(prompt, asking_for() if name == "json" else SamplingParams(max_tokens=12), request_id=name)
    with Fault.on(Injected), Fault.on(NeverEnds, saying="the engine stalls"):
        client.run()
    if client.core.scheduler.kv_cache_manager.usage:
        raise Fault("blocks are never freed")
    return {name: (client.tokens(name), client.endings(name)) for name in prompts}


def _client(**options: Any) -> Client:
    require(coverage.is_validated_release(), f"recovery, which has not been shown on vLLM {vllm_version()}")
    return Client(core_config(**options))


def _undisturbed_twice() -> None:
    client = _client()
    if _serve(client) != _serve(client):
        raise Fault("the answers change")


def _once(owner: type, method: str, **options: Any) -> None:
    client = _client(**options)
    calm = _serve(client)
    raise_after(owner, method, lambda *_: len(client.tokens("json")) > 2, times=1)
    if _serve(client) != calm:
        raise Fault("an answer has changed")


def _only_the_suspect_fails(client: Client, calm: dict[str, Any], prompts: dict[str, str] = PROMPTS) -> None:
    answers = _serve(client, prompts)
    if answers.pop(SUSPECT)[1] != ["error"]:
        raise Fault("the request that cannot be served gets no error")
    if any(answer != calm[name] for name, answer in answers.items()):
        raise Fault("another request's answer has changed")


def _one_request_breaks_the_worker() -> None:
    client = _client()
    calm = _serve(client)
    raise_after(
        type(client.runner),
        "_follow",
        lambda _, scheduler_output: SUSPECT in scheduler_output.num_scheduled_tokens,
    )
    _only_the_suspect_fails(client, calm)


def _one_request_never_fits() -> None:
    client = _client(blocks=8)
    _only_the_suspect_fails(client, _serve(client), PROMPTS | {SUSPECT: "Too long. " * 20})


CASES = Cases(PAGED_MODEL, _undisturbed_twice)
_add = functools.partial(CASES.add, fails_on=coverage.RELEASES)
_add("allocating blocks raises once", _once, KVCacheManager, "allocate_slots")
_add(
    "reading tokens raises once, with drafts in flight",
    _once,
    Request,
    "append_output_token_ids",
    drafts=2,
    async_scheduling=True,
)
_add("one request always breaks the worker", _one_request_breaks_the_worker)
_add("a request can never be scheduled", _one_request_never_fits)
