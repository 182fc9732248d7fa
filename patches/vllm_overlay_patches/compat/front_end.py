"""Admission and the output processor. Each attribute here is on every release."""

from collections.abc import Sized
from typing import Any, Protocol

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
    logit_bias: dict[int, float] | None
    allowed_token_ids: list[int] | None
    stop_token_ids: list[int] | None
    all_stop_token_ids: set[int]
    bad_words: list[str] | None
    bad_words_token_ids: list[list[int]] | None
    sampling_type: Any
    structured_outputs: Any


class AdmittedRequest(Protocol):
    """vLLM's EngineCoreRequest. One for pooling has no `sampling_params`."""

    sampling_params: Params | None
    prompt_token_ids: list[int] | None
    prompt_embeds: Sized | None
    mm_features: list[Any] | None
    lora_request: object


class InputProcessor(Configured, Protocol):
    tokenizer: Any


class OutputProcessor(Protocol):
    request_states: dict[str, Any]
    tokenizer: Any

    def abort_requests(self, request_ids: list[str], internal: bool) -> list[str]: ...


def prompt_length(request: AdmittedRequest) -> int:
    prompt = request.prompt_embeds if request.prompt_token_ids is None else request.prompt_token_ids
    return 0 if prompt is None else len(prompt)
