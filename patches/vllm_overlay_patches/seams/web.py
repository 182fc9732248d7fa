"""The web application, in `vllm.entrypoints.serve`, and how each of its protocols tells of an error."""

import json
from collections.abc import Awaitable, Callable, MutableMapping
from http import HTTPStatus
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.seams import Seam

Message = MutableMapping[str, Any]
Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

# Not `build_app`, whose module is out of reach under `python -m`.
APP = Seam("register_vllm_serve_api_routers", stages=("media", "bodies", "limits", "errors", "key"))
"""A later stage's layer is outside an earlier one's."""
_ANTHROPIC_KINDS = {404: "not_found_error", 413: "request_too_large", 429: "rate_limit_error"}


def middleware(stage: str, layer: Callable[[App], App]) -> Callable[[Target], None]:
    """A fix that puts `layer` inside all of vLLM's own, so after the API key and within the metrics."""

    def fix(target: Target) -> None:
        APP.before(target, stage, lambda app: app.add_middleware(layer))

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
