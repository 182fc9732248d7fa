"""An error quotes the request, and vLLM then searches it for file paths in quadratic time."""

import reprlib
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.probes import front_end as probes

MOST_CHARACTERS, MOST_ERRORS = 4000, 32


def shorten_messages(target: Target) -> None:
    probes.sanitizes_messages_here.require(target)
    target.around("sanitize_message", _shortened)


def _shortened(proceed: Proceed[str], message: object) -> str:
    if not isinstance(message, str) or len(message) <= MOST_CHARACTERS:
        return proceed()
    # The cut is at a space, since half of a path would not be recognised.
    start = message[:MOST_CHARACTERS].rpartition(" ")[0]
    return f"{proceed(message=start)} [and {len(message) - len(start)} more characters]"


def shorten_validation_errors(target: Target) -> None:
    probes.reports_every_validation_error.require(target)
    target.at("fastapi.exceptions").after("RequestValidationError.__init__", _keep_the_first_few, watch=False)


def _keep_the_first_few(_: None, error: Any) -> None:
    errors = error.errors()
    error._errors = [
        each | {"input": _abridged(each["input"])} if "input" in each else each
        for each in errors[:MOST_ERRORS]
    ]


def _abridged(value: object) -> object:
    return text if "..." in (text := reprlib.repr(value)) else value
