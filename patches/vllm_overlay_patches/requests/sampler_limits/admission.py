"""Refuses an oversized request, as early as its size is known."""

import contextlib
import copy
from collections.abc import Callable, Sized
from typing import Any

from vllm_overlay import warn_once
from vllm_overlay.errors import describe
from vllm_overlay_patches.requests import refusal
from vllm_overlay_patches.requests.sampler_limits.limits import Excess, Limits, first_excess
from vllm_overlay_patches.requests.sampler_limits.runners import limits_for

# The early check runs on the event loop. Longer lists wait for admission, which tokenizes them anyway.
_MOST_CHARACTERS_TOKENIZED_EARLY = 4096


def check_request(holder: Any, request: Any) -> None:
    """For an EngineCoreRequest, whose parameters are final. `holder` has the `vllm_config`."""
    _refuse(lambda: _final_excess(holder, request))


def check_params(processor: Any, params: Any) -> None:
    """The cheap part of the check, for before a prompt or a list of bad words is tokenized."""
    _refuse(lambda: _foreseen_excess(processor, None, params, tokenize=False))


def check_ahead(caller: Any, prompt: object, params: Any) -> None:
    """The whole check, for a request that an engine, or a route with one, will admit later."""
    processor = getattr(getattr(caller, "engine_client", caller), "input_processor", None)
    with refusal.taking_back_media(processor, prompt):
        _refuse(lambda: _foreseen_excess(processor, prompt, params, tokenize=True))


def _refuse(find_excess: Callable[[], Excess | None]) -> None:
    try:
        excess = find_excess()
    except Exception as error:
        warn_once(f"sampler-limits could not check a request: {describe(error)}")
        return
    if excess:
        refusal.refuse("sampler-limits", excess.parameter, excess.message)


def _final_excess(holder: Any, request: Any) -> Excess | None:
    if request.sampling_params is None:  # a pooling request
        return None
    prompt = request.prompt_embeds if request.prompt_token_ids is None else request.prompt_token_ids
    return first_excess(_limits(holder), request.sampling_params, _length(prompt))


def _foreseen_excess(processor: Any, prompt: object, params: Any, tokenize: bool) -> Excess | None:
    if processor is None or not hasattr(params, "all_stop_token_ids"):
        return None
    limits = _limits(processor)
    length = _length(prompt.get("prompt_token_ids")) if isinstance(prompt, dict) else 0
    words = (
        params.bad_words if params.bad_words and processor.tokenizer is not None else ()
    )  # or they are ignored
    excess = first_excess(limits, params, length, len(words))
    tokenize = tokenize and sum(map(len, words)) <= _MOST_CHARACTERS_TOKENIZED_EARLY
    may_grow = params.min_tokens or (tokenize and words)
    if excess is None and may_grow and limits.stop_token_ids is not None:
        return first_excess(limits, _completed(processor, params, tokenize), length)
    return excess


def _length(prompt: Sized | None) -> int:
    return 0 if prompt is None else len(prompt)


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


def _limits(holder: Any) -> Limits:
    # Kept on the holder: a table of configurations here would keep their models alive.
    limits: Limits | None = getattr(holder, "_overlay_sampler_limits", None)
    if limits is None:
        try:
            limits = limits_for(holder.vllm_config)
        except Exception as error:
            warn_once(f"sampler-limits cannot read this model runner's limits: {describe(error)}")
            limits = Limits()
        holder._overlay_sampler_limits = limits
    return limits
