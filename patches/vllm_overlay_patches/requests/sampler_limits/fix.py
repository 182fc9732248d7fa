"""Checks the sampler's limits at each way into the engine."""

from collections.abc import Iterable
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.common import refusals
from vllm_overlay_patches.compat import media
from vllm_overlay_patches.compat.front_end import AdmittedRequest, InputProcessor, Params
from vllm_overlay_patches.compat.sampler_limits import require_readable_limits
from vllm_overlay_patches.compat.scheduler import EngineCore
from vllm_overlay_patches.hook_points import admission
from vllm_overlay_patches.requests.sampler_limits import measuring

_PATCH = "sampler-limits"
_RESPONSES = "OpenAIServingResponses._generate_with_builtin_tools"


def refuse_at_admission(target: Target) -> None:
    require_readable_limits()
    admission.PARAMS.after(target, _before_tokenizing)
    admission.check(measuring.final)(target)


def refuse_before_streaming(target: Target) -> None:
    """A generator admits its request when first read, and by then a stream has sent status 200."""
    target.before("AsyncLLM.generate", _ahead, watch=False)  # without it, admission still refuses


def refuse_before_streaming_responses(target: Target) -> None:
    """The Responses API calls `AsyncLLM.generate` from inside a generator of its own."""
    target.find(_RESPONSES)
    target.before(_RESPONSES, _ahead, watch=False)


def refuse_in_engine_core(target: Target) -> None:
    """This covers requests that were built elsewhere, as by the Rust front end."""
    # Stock goes first, since it keeps the multimodal cache in step with the sender's.
    admission.ENGINE_CORE.after(target, _in_engine_core)


def _before_tokenizing(_: object, processor: InputProcessor, params: Params) -> None:
    _refuse_unless_observed(measuring.foreseen(processor, None, params, tokenize=False))


def _ahead(
    caller: object, sampling_params: Params, prompt: object = None, engine_input: object = None
) -> None:
    processor = getattr(getattr(caller, "engine_client", caller), "input_processor", None)
    prompt = engine_input if prompt is None else prompt
    try:
        _refuse_unless_observed(measuring.foreseen(processor, prompt, sampling_params, tokenize=True))
    except Exception as error:
        admission.take_back(error, processor, media.in_prompt(prompt))
        raise


def _in_engine_core(_: object, core: EngineCore, request: AdmittedRequest) -> None:
    _refuse_unless_observed(measuring.final(request, core), getattr(core, "scheduler", None))


def _refuse_unless_observed(problems: Iterable[admission.Problem], scheduler: Any = None) -> None:
    """A request that is only observed passes every check, and admission alone counts it."""
    admission.refuse(_PATCH, (each for each in problems if not refusals.are_only_observed()), scheduler)
