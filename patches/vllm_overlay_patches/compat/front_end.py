"""Protocols for the input processor and the output processor. Every release has each attribute."""

import functools
import importlib
from collections.abc import Sized
from types import SimpleNamespace
from typing import Any, Protocol

from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.compat.config import Configured


class Params(Protocol):
    n: int
    min_tokens: int
    max_tokens: int | None
    ignore_eos: bool
    seed: int | None
    temperature: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    logprobs: int | None
    prompt_logprobs: int | None
    logit_bias: dict[int, float] | None
    allowed_token_ids: list[int] | None
    stop_token_ids: list[int] | None
    all_stop_token_ids: set[int]
    bad_words: list[str] | None
    bad_words_token_ids: list[list[int]] | None
    sampling_type: Any
    structured_outputs: Any


class AdmittedRequest(Protocol):
    """vLLM's `EngineCoreRequest`. A pooling request has no `sampling_params`."""

    sampling_params: Params | None
    prompt_token_ids: list[int] | None
    prompt_embeds: Sized | None
    mm_features: list[Any] | None
    lora_request: object


class InputProcessor(Configured, Protocol):
    tokenizer: Any


class Output(Protocol):
    """vLLM's `EngineCoreOutput`."""

    request_id: str
    new_token_ids: list[int]
    new_logprobs: Any
    finished: bool
    finish_reason: object
    stop_reason: object
    trace_headers: dict[str, str] | None


class OutputProcessor(Protocol):
    request_states: dict[str, Any]
    external_req_ids: dict[str, list[str]]
    tokenizer: Any

    def abort_requests(self, request_ids: list[str], internal: bool) -> list[str]: ...


def prompt_length(request: AdmittedRequest) -> int:
    prompt = request.prompt_embeds if request.prompt_token_ids is None else request.prompt_token_ids
    return 0 if prompt is None else len(prompt)


def reads_as_an_object(extra_arg: str) -> bool:
    return f"{extra_arg}.get(" in source_of("vllm.v1.engine.output_processor")


@functools.cache
def waits_beyond_the_context() -> bool:
    """Tells whether this vLLM keeps a request with a full context waiting for its `min_tokens`."""
    full = SimpleNamespace(
        sampling_params=importlib.import_module("vllm").SamplingParams(min_tokens=2, max_tokens=2),
        pooling_params=None,
        eos_token_id=None,
        output_token_ids=[1],
        num_output_tokens=1,
        num_tokens=8,
        max_tokens=2,
    )
    return not importlib.import_module("vllm.v1.core.sched.utils").check_stop(full, full.num_tokens)


def is_front_end_in_rust() -> bool:
    return bool(getattr(importlib.import_module("vllm.envs"), "VLLM_USE_RUST_FRONTEND", False))
