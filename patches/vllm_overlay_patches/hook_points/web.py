"""Adds middleware to the API server, and formats errors for OpenAI's and Anthropic's protocols."""

import json
from collections.abc import Awaitable, Callable, MutableMapping
from http import HTTPStatus
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.hook_points import HookPoint

Message = MutableMapping[str, Any]
Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

# `build_app` itself cannot be reached under `python -m`. A later patch's middleware goes around an earlier
# one's, so the API key is checked first, and then the limits, before any patch reads the body.
BODY_CHECKS = "body checks"
APP = HookPoint(
    "register_vllm_serve_api_routers", order=("media-limits", BODY_CHECKS, "request-limits", "client-errors")
)
_ANTHROPIC_KINDS = {404: "not_found_error", 413: "request_too_large", 429: "rate_limit_error"}


def middleware(layer: Callable[[App], App], label: str = "") -> Callable[[Target], None]:
    """Returns a fix that puts `layer` inside vLLM's own middleware, and so after its API key check."""

    def fix(target: Target) -> None:
        APP.before(target, lambda app: app.add_middleware(layer), label=label)

    return fix


def is_anthropics(scope: Scope) -> bool:
    return bool(scope["path"].endswith(("/v1/messages", "/v1/messages/count_tokens")))


def error_body(scope: Scope, status: int, message: str, parameter: str | None = None) -> dict[str, Any]:
    if is_anthropics(scope):
        kind = _ANTHROPIC_KINDS.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
    kind = "BadRequestError" if status == HTTPStatus.BAD_REQUEST else HTTPStatus(status).phrase
    return {"error": {"message": message, "type": kind, "param": parameter, "code": status}}


async def send_json(send: Send, status: int, body: object) -> None:
    content = json.dumps(body).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": content})
