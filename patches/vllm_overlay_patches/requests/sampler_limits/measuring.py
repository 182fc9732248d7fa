"""Finds what is oversized in a request, as early as its size is known."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from vllm_overlay import attached, warning_instead
from vllm_overlay_patches.compat.config import Config, Configured
from vllm_overlay_patches.compat.front_end import AdmittedRequest, InputProcessor, Params, prompt_length
from vllm_overlay_patches.compat.sampler_limits import Limits, limits_for
from vllm_overlay_patches.hook_points.admission import Problem
from vllm_overlay_patches.requests.sampler_limits.limits import excesses

# The early check runs on the event loop. Longer lists wait for admission, which tokenizes them anyway.
_MOST_CHARACTERS_TOKENIZED_EARLY = 4096


def final(request: AdmittedRequest, holder: Configured) -> Iterator[Problem]:
    if request.sampling_params is not None:
        limits = attached(holder, _limits, holder.vllm_config)
        yield from excesses(limits, request.sampling_params, prompt_length(request))


def foreseen(
    processor: InputProcessor | None, prompt: object, params: Params, tokenize: bool
) -> Iterator[Problem]:
    if processor is None or not hasattr(params, "all_stop_token_ids"):
        return
    limits = attached(processor, _limits, processor.vllm_config)
    length = len(prompt.get("prompt_token_ids") or ()) if isinstance(prompt, dict) else 0
    words = params.bad_words if params.bad_words and processor.tokenizer is not None else []  # else ignored
    yield from excesses(limits, params, length, len(words))
    tokenize = tokenize and sum(map(len, words)) <= _MOST_CHARACTERS_TOKENIZED_EARLY
    if (params.min_tokens or (tokenize and words)) and limits.stop_token_ids is not None:
        yield from excesses(limits, _completed(processor, params, tokenize), length)


def _completed(processor: Any, params: Any, tokenize: bool) -> Any:
    params = copy.copy(params)
    # Admission repeats these steps and reports their errors; what they got done is still measured.
    with contextlib.suppress(Exception):
        params._all_stop_token_ids = set(params.all_stop_token_ids)
        eos = processor.renderer.get_eos_token_id()
        params.update_from_generation_config(processor.generation_config_fields, eos)
        if tokenize and processor.tokenizer is not None:
            params.update_from_tokenizer(processor.tokenizer)
    return params


def _limits(config: Config) -> Limits:
    with warning_instead("sampler-limits cannot read this model runner's limits"):
        return limits_for(config)
    return Limits()
