"""A refusal at admission names one of vLLM's inner parameters. This finds the field that the client sent."""

from typing import Any

from vllm_overlay_patches.hook_points import bodies, web

_SENT_AS = {
    "structured_outputs": ("response_format", "text", "output_config", "tools"),
    "prompt": ("messages", "input", "token_ids"),
    "max_tokens": ("max_completion_tokens", "max_output_tokens"),
}


def renamed(scope: web.Scope, error: dict[str, Any]) -> dict[str, Any]:
    """Returns the error itself if it already names a field of the request."""
    inner, sent = str(error.get("param")), bodies.names_of_fields(scope)
    field = next((each for each in _SENT_AS.get(inner, ()) if each in sent), None)
    if field is None or inner in sent or not error["message"].startswith(f"{inner} "):
        return error
    message = field + error["message"].removeprefix(inner).replace(f"parameter={inner}", f"parameter={field}")
    return error | {"message": message, "param": field}
