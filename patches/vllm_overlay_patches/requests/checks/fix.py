"""Runs the checks where every Python route, and `LLM.generate`, admits a request."""

import importlib
from collections.abc import Iterator
from typing import Any

from vllm_overlay import NotNeeded, Target, warn_once
from vllm_overlay.errors import describe
from vllm_overlay.target import Function
from vllm_overlay_patches.requests import refusal
from vllm_overlay_patches.requests.checks import rules

_REMOTE = "_overlay_engine_is_remote"


def check_at_admission(target: Target) -> None:
    target.wrap("InputProcessor._validate_params", _checked_as_given, ["self", "params"])
    target.wrap(
        "InputProcessor.process_inputs",
        refusal.then_checking(_check_when_final),
        ["self", "request_id", "prompt", "params"],
    )
    if getattr(importlib.import_module("vllm.envs"), "VLLM_USE_RUST_FRONTEND", False):
        warn_once("vLLM's Rust front end does not go through request-checks, so its requests are not checked")


def note_the_engine_is_remote(target: Target) -> None:
    def noting(stock_init: Function) -> Function:
        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            stock_init(self, *args, **kwargs)
            if processor := getattr(self, "input_processor", None):
                setattr(processor, _REMOTE, True)

        return __init__

    target.wrap("AsyncLLM.__init__", noting, ["self"])


def default_null_max_tokens(target: Target) -> None:
    """OpenAI's API allows null. These releases generate the whole answer, and then assert that it is not."""
    if target.has("CompletionRequest.normalize_null_max_tokens"):
        raise NotNeeded("this release takes a null max_tokens")
    default = target.get("CompletionRequest.model_fields")["max_tokens"].default

    def defaulting(stock_create: Function) -> Function:
        async def create_completion(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            if request.max_tokens is None:
                request.max_tokens = default
            return await stock_create(self, request, *args, **kwargs)

        return create_completion

    target.wrap("OpenAIServingCompletion.create_completion", defaulting, ["self", "request"])


def _checked_as_given(stock_validate: Function) -> Function:
    def _validate_params(self: Any, params: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            validated = stock_validate(self, params, *args, **kwargs)
        except (KeyError, IndexError, AttributeError, RuntimeError) as error:
            # A backend that trips over a malformed grammar raises these, which routes answer with 500.
            if getattr(params, "structured_outputs", None) is not None:
                _refuse(iter([("structured_outputs", f"cannot be read: {describe(error)}")]))
            raise
        if hasattr(params, "bad_words"):
            _refuse(rules.in_bad_words(params, self.tokenizer))
        return validated

    return _validate_params


def _check_when_final(processor: Any, request: Any) -> None:
    _refuse(rules.in_values(request, processor.vllm_config))
    _refuse(rules.in_lengths(request, processor.vllm_config))
    if hasattr(processor, _REMOTE) or importlib.import_module("vllm.envs").VLLM_ENABLE_V1_MULTIPROCESSING:
        _refuse(rules.in_transport(request))


def _refuse(problems: Iterator[rules.Problem]) -> None:
    try:
        problem = next(problems, None)
    except Exception as error:
        warn_once(f"request-checks could not check a request: {describe(error)}")
        return
    if problem:
        parameter, complaint = problem
        refusal.refuse("request-checks", parameter, f"{parameter} {complaint}.")
