"""Puts the limits check at each door into the engine."""

import inspect
from typing import Any

from vllm_overlay import NotFound, Target
from vllm_overlay.target import Function
from vllm_overlay_patches.requests import refusal
from vllm_overlay_patches.requests.sampler_limits.admission import check_ahead, check_params, check_request
from vllm_overlay_patches.requests.sampler_limits.runners import require_readable_limits


def refuse_at_admission(target: Target) -> None:
    """Every Python route, and `LLM.generate`, passes through here."""

    def checked_early(stock_validate: Function) -> Function:
        def _validate_params(self: Any, params: Any, *args: Any, **kwargs: Any) -> Any:
            validated = stock_validate(self, params, *args, **kwargs)
            check_params(self, params)
            return validated

        return _validate_params

    require_readable_limits()
    target.wrap("InputProcessor._validate_params", checked_early, ["self", "params"])
    target.wrap(
        "InputProcessor.process_inputs",
        refusal.then_checking(check_request),
        ["self", "request_id", "prompt", "params"],
    )


def refuse_before_streaming(target: Target) -> None:
    """A generator admits its request when first read, and by then a stream has sent status 200."""
    _check_when_called(target, "AsyncLLM.generate")


def refuse_before_streaming_responses(target: Target) -> None:
    """The Responses API calls `AsyncLLM.generate` from inside a generator of its own."""
    path = "OpenAIServingResponses._generate_with_builtin_tools"
    if not target.has(path):
        raise NotFound(f"there is no {path}")
    _check_when_called(target, path)


def refuse_in_engine_core(target: Target) -> None:
    """For requests built elsewhere, as by the Rust front end. An error here ends that request alone."""

    def checked(stock_preprocess: Function) -> Function:
        def preprocess_add_request(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
            # Stock goes first, since it keeps the multimodal cache in step with the sender's.
            preprocessed = stock_preprocess(self, request, *args, **kwargs)
            check_request(self, request)
            return preprocessed

        return preprocess_add_request

    target.wrap("EngineCore.preprocess_add_request", checked, ["self", "request"])


def _check_when_called(target: Target, path: str) -> None:
    names = list(inspect.signature(target.get(path)).parameters)[1:]

    def checked(stock_generate: Function) -> Function:
        def generate(self: Any, *args: Any, **kwargs: Any) -> Any:
            given = dict(zip(names, args, strict=False)) | kwargs
            check_ahead(self, given.get("prompt", given.get("engine_input")), given.get("sampling_params"))
            return stock_generate(self, *args, **kwargs)

        return generate

    target.wrap(path, checked, ["self"])
