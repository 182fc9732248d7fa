"""Tells whether an exception came from a malformed request that vLLM's request models let through."""

import importlib
import re

from vllm_overlay import describe
from vllm_overlay_patches.common import failures

_TRIPS = (LookupError, AttributeError, AssertionError, RecursionError, NotImplementedError)
# These functions read nothing but the request, so an exception in them is the client's fault.
_READS_REQUESTS = re.compile(
    r"vllm\.(?:"
    r"entrypoints\.chat_utils:(?:_?parse_chat_|_postprocess_messages|_get_full_multimodal|<lambda>)"
    r"|entrypoints\.[\w.]*protocol:(?:_?check_|_?validate_|_?normalize_|_?to_\w+_params|build_|\w+_parsing)"
    r"|entrypoints\.[\w.]*(?:utils|harmony):(?:_?construct_|response_input_to|parse_chat_input|extract_tool)"
    r"|entrypoints\.\w+\.serving:_(?:convert_(?:anthropic|message|system|block|tool|user|image)|build_base)"
    r"|entrypoints\.pooling\.\w+\.io_processor:_mixed_input_to_messages"
    r"|tool_parsers\.utils:_?get_(?:json_schema|tool_schema)"
    r"|(?:sampling|pooling)_params:"
    r")"
)


def as_the_clients(error: Exception) -> Exception:
    """Returns a validation error if the exception arose in reading the request, or else the exception."""
    if not isinstance(error, _TRIPS):
        return error
    places = (
        f"{each.f_globals.get('__name__')}:{each.f_code.co_name}"
        for each in failures.frames_inside_out(error)
    )
    ours = (each for each in places if each.startswith("vllm.") and not each.endswith(("comp>", "expr>")))
    if not _READS_REQUESTS.match(place := next(ours, "")):
        return error
    message = f"vLLM cannot read this request: {describe(error):.300}, in {place.partition(':')[2]}"
    refusal: Exception = importlib.import_module("vllm.exceptions").VLLMValidationError(message)
    return refusal
