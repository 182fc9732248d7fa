"""Where requests from every Python route and from `LLM.generate` are admitted. A refusal is an HTTP 400."""

import functools
import importlib
from collections.abc import Callable, Iterable
from typing import Any

from vllm_overlay import Proceed, Target, warning_instead
from vllm_overlay_patches.common import refusals
from vllm_overlay_patches.compat import media
from vllm_overlay_patches.compat.front_end import AdmittedRequest, InputProcessor
from vllm_overlay_patches.compat.scheduler import Scheduler
from vllm_overlay_patches.hook_points import HookPoint

# This is a coroutine, so its callbacks can wait. A request waits for its turn before its grammar is checked.
ARRIVAL = HookPoint("AsyncLLM.add_request", order=("request-limits", "grammar-isolation", "request-checks"))
# These are the parameters as the client gave them, before anything is tokenized.
PARAMS = HookPoint("InputProcessor._validate_params", order=("client-errors", "request-checks"))
# The patches that may refuse a request run before those that change it.
REQUEST = HookPoint(
    "InputProcessor.process_inputs",
    order=("media-cache", "kv-transfer-params", "request-checks", "sampler-limits"),
)
# Requests from any front end pass here. An error ends that request alone.
ENGINE_CORE = HookPoint("EngineCore.preprocess_add_request", order=("sampler-limits", "engine-recovery"))

Problem = tuple[str, str]
"""A parameter, and the rest of a sentence that says what is wrong with it."""
Check = Callable[[AdmittedRequest, InputProcessor], Iterable[Problem]]
_OURS = "_overlay_refusal"


def check(problems_in: Check) -> Callable[[Target], None]:
    """Turns a generator of problems into the fix for a hook on `vllm.v1.engine.input_processor`."""

    def fix(target: Target) -> None:
        def callback(request: AdmittedRequest, processor: InputProcessor) -> None:
            try:
                refuse(target.patch, problems_in(request, processor))
            except Exception as error:
                take_back(error, processor, media.in_request(request))
                raise

        REQUEST.around(target, _taking_back_the_prompts)
        REQUEST.after(target, callback)

    return fix


def refuse(patch: str, problems: Iterable[Problem], scheduler: Scheduler | None = None) -> None:
    """Raises for the first problem, if there is one. If the check itself fails, the request is admitted."""
    try:
        problem = next(iter(problems), None)
    except Exception:
        with warning_instead(f"{patch} could not check a request"):
            raise
        return
    if problem and refusals.note(patch, " ".join(problem), scheduler):
        raise uncounted_error(*problem)


def uncounted_error(parameter: str, complaint: str) -> Exception:
    """Use `refuse`, unless the error may never reach a client and is counted where it does."""
    kind = importlib.import_module("vllm.exceptions").VLLMValidationError
    error: Exception = kind(f"{parameter} {complaint}.", parameter=parameter)
    setattr(error, _OURS, True)
    return error


def rule_out_the_backend(patch: str, params: Any, complaint: str) -> None:
    """The backend `auto` then tries the next backend, so only with another is the request refused."""
    if getattr(params.structured_outputs, "_backend", None) in ("auto", "guidance"):
        if refusals.are_only_observed():
            return
    elif not refusals.note(patch, f"structured_outputs {complaint}"):
        return
    error = uncounted_error("structured_outputs", complaint)
    if not isinstance(error, ValueError):  # vLLM 0.27 goes on to the next backend only for that
        kind: type = type(error)
        error = also_a_value_error(kind)(*error.args, parameter="structured_outputs")
        setattr(error, _OURS, True)
    raise error


@functools.cache
def also_a_value_error(kind: type) -> type:
    return type(kind.__name__, (kind, ValueError), {})


def take_back(error: Exception, processor: object, hashes: Iterable[str]) -> None:
    """Rendering marks a prompt's multimodal items as sent. After one of our refusals, that is undone."""
    if hasattr(error, _OURS) and (hashes := list(hashes)):
        media.forget(processor, hashes)


def _taking_back_the_prompts(proceed: Proceed[Any], processor: InputProcessor, prompt: object) -> Any:
    try:
        return proceed()
    except Exception as error:
        take_back(error, processor, media.in_prompt(prompt))
        raise
