"""Raises vLLM's own validation error, which its routes turn into HTTP 400, for an oversized request."""

import contextlib
import copy
import importlib
from typing import Any

from vllm_overlay import warn_once
from vllm_overlay.errors import describe
from vllm_overlay_patches.requests.sampler_limits.limits import Limits, first_excess
from vllm_overlay_patches.requests.sampler_limits.runners import limits_for


def check_request(holder: Any, request: Any) -> None:
    """For an EngineCoreRequest, whose parameters are final. `holder` has the `vllm_config`."""
    prompt = request.prompt_embeds if request.prompt_token_ids is None else request.prompt_token_ids
    _check(holder, request.sampling_params, 0 if prompt is None else len(prompt))


def check_ahead(processor: Any, prompt: object, params: Any) -> None:
    """For parameters that `processor` has not completed yet. They are left as they are."""
    if processor is None or not hasattr(params, "all_stop_token_ids"):
        return
    prompt_length = len(prompt.get("prompt_token_ids", ())) if isinstance(prompt, dict) else 0
    if _limits(processor).stop_token_ids is not None and (params.bad_words or params.min_tokens):
        if params.bad_words:
            _check(processor, params, prompt_length)  # spares tokenizing a list that is plainly too long
        params = _completed(processor, params)
    _check(processor, params, prompt_length)


def _completed(processor: Any, params: Any) -> Any:
    params = copy.copy(params)
    # Admission repeats these steps and reports their errors; what they got done is still measured.
    with contextlib.suppress(Exception):
        params._all_stop_token_ids = set(params.all_stop_token_ids)
        eos = processor.renderer.get_eos_token_id()
        params.update_from_generation_config(processor.generation_config_fields, eos)
        if processor.tokenizer is not None:
            params.update_from_tokenizer(processor.tokenizer)
    return params


def _check(holder: Any, params: Any, prompt_length: int) -> None:
    if params is None:  # a pooling request
        return
    try:
        excess = first_excess(_limits(holder), params, prompt_length)
    except Exception as error:
        warn_once(f"sampler-limits let a request through unchecked: {describe(error)}")
        return
    if excess:
        refusal = importlib.import_module("vllm.exceptions").VLLMValidationError
        raise refusal(excess.message, parameter=excess.parameter)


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
