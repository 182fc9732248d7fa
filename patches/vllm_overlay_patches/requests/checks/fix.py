"""Applies the checks in `rules.py` when a request is admitted."""

import importlib
from collections.abc import Iterator
from typing import Any

from vllm_overlay import Proceed, Target, describe, warn_once
from vllm_overlay_patches.common import refusals
from vllm_overlay_patches.compat.front_end import (
    AdmittedRequest,
    InputProcessor,
    Params,
    is_front_end_in_rust,
)
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.hook_points import admission
from vllm_overlay_patches.requests.checks import rules

_PATCH = "request-checks"
_REMOTE = "_overlay_engine_is_remote"


def check_at_admission(target: Target) -> None:
    admission.PARAMS.around(target, _blaming_the_grammar)
    admission.PARAMS.after(target, _check_bad_words)
    admission.REQUEST.before(target, _check_the_prompt)
    admission.check(_problems)(target)
    if is_front_end_in_rust():
        warn_once("vLLM's Rust front end does not go through request-checks, so its requests are not checked")


def note_the_engine_is_remote(target: Target) -> None:
    def note(_: None, engine: object) -> None:
        if processor := getattr(engine, "input_processor", None):
            setattr(processor, _REMOTE, True)

    target.after("AsyncLLM.__init__", note)
    admission.ARRIVAL.before(target, _check_what_is_added_later, watch=False)


def default_null_max_tokens(target: Target) -> None:
    """OpenAI's API allows null. These releases generate the whole answer, and then assert that it is not."""
    refusals.skip_if_only_observed()
    probes.asserts_on_null_max_tokens.require(target)
    default = target.get("CompletionRequest.model_fields")["max_tokens"].default

    def fill_in(_: object, request: Any) -> None:
        if request.max_tokens is None:
            request.max_tokens = default

    # Subclasses are not watched, since a plugin's own route still goes through admission.
    target.before("OpenAIServingCompletion.create_completion", fill_in, watch=False)


def _blaming_the_grammar(proceed: Proceed[object], _: InputProcessor, params: Params) -> object:
    try:
        return proceed()
    except (KeyError, IndexError, AttributeError, RuntimeError) as error:
        # A backend that trips over a malformed grammar raises these, which routes answer with 500.
        if getattr(params, "structured_outputs", None) is not None:
            admission.refuse(_PATCH, [("structured_outputs", f"cannot be read: {describe(error)}")])
        raise


def _check_bad_words(_: object, processor: InputProcessor, params: Params) -> None:
    if hasattr(params, "bad_words"):
        admission.refuse(_PATCH, rules.in_bad_words(params, processor.tokenizer))


def _check_the_prompt(processor: InputProcessor, prompt: object) -> None:
    if not isinstance(prompt, dict):
        return
    if isinstance(tokens := prompt.get("prompt_token_ids"), list) and tokens[-1:] == [None]:
        admission.refuse(
            _PATCH, [("padding", "needs a padding token, and this tokenizer has none; leave it out")]
        )
    if prompt.get("mm_placeholders"):
        admission.refuse(_PATCH, rules.in_placeholders(prompt, processor.vllm_config))


def _check_what_is_added_later(_: object, reasoning_parser_kwargs: object = None) -> None:
    if reasoning_parser_kwargs and (why := rules.unsendable(reasoning_parser_kwargs)):
        admission.refuse(_PATCH, [("chat_template_kwargs", why)])


def _problems(request: AdmittedRequest, processor: InputProcessor) -> Iterator[admission.Problem]:
    yield from rules.in_values(request, processor.vllm_config, processor.tokenizer)
    yield from rules.in_lengths(request, processor.vllm_config)
    if hasattr(processor, _REMOTE) or importlib.import_module("vllm.envs").VLLM_ENABLE_V1_MULTIPROCESSING:
        yield from rules.in_transport(request)
