"""Answers exceptions inside the application, since one that escapes it closes the connection."""

import json
import logging
from collections.abc import Awaitable
from http import HTTPStatus
from typing import Any

from starlette.requests import Request

from vllm_overlay_patches.hook_points import web
from vllm_overlay_patches.routes.client_errors import blame, fields

_log = logging.getLogger("vllm.overlay")


class Errors:
    def __init__(self, app: web.App) -> None:
        self._app = app

    async def __call__(self, scope: web.Scope, receive: web.Receive, send: web.Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        reply = _Reply(scope, send)
        try:
            await self._app(scope, receive, reply.send)
        except Exception as error:
            if not await _answered(reply, error):
                raise
        return None


class _Reply:
    def __init__(self, scope: web.Scope, send: web.Send) -> None:
        self.scope, self._send = scope, send
        self.has_begun = self.is_an_open_stream = False
        self.events = 0
        self._held: web.Message | None = None

    def send(self, message: web.Message) -> Awaitable[None]:
        if not self.is_an_open_stream:
            return self._send_or_hold(message)
        # This runs for every token, so it adds no coroutine of its own.
        self.events += 1
        self.is_an_open_stream = message.get("more_body", False)
        return self._send(message)

    async def _send_or_hold(self, message: web.Message) -> None:
        if message["type"] == "http.response.start":
            self.has_begun, kind = True, dict(message.get("headers", ())).get(b"content-type", b"")
            self.is_an_open_stream = kind.startswith(b"text/event-stream")
            status = message["status"]
            if kind == b"application/json" and (status == 400 or self._needs_another_body(status)):
                self._held = message
                return
        elif self._held:
            start, self._held = self._held, None
            original = _error_in(message)
            error = original and fields.renamed(self.scope, original)
            if error and (error is not original or self._needs_another_body(start["status"])):
                status = 400 if start["status"] == HTTPStatus.NOT_IMPLEMENTED else start["status"]
                body = web.error_body(self.scope, status, error["message"], error.get("param"))
                return await web.send_json(self._send, status, body)
            await self._send(start)
        await self._send(message)

    def _needs_another_body(self, status: int) -> bool:
        """An SDK would retry a 501, though the server will never do what was asked."""
        return status == HTTPStatus.NOT_IMPLEMENTED or (400 <= status < 500 and web.is_anthropics(self.scope))


def _error_in(message: web.Message) -> dict[str, Any] | None:
    try:
        error: dict[str, Any] = json.loads(message["body"])["error"]
        return error if isinstance(error["message"], str) else None
    except (ValueError, LookupError, TypeError):
        return None


async def _answered(reply: _Reply, error: Exception) -> bool:
    if reply.has_begun and not reply.is_an_open_stream:
        return False
    error = _first_cause(error) if reply.has_begun else error
    if not (handler := reply.scope["app"].exception_handlers.get(Exception)):
        return False
    response = await handler(Request(reply.scope), blame.as_the_clients(error))
    is_the_servers = response.status_code >= 500 and response.status_code != HTTPStatus.NOT_IMPLEMENTED
    if not reply.has_begun:
        if not is_the_servers:
            await response(reply.scope, None, reply.send)
        return not is_the_servers
    if is_the_servers:
        _log.error("A stream from %s has failed", reply.scope["path"], exc_info=error)
    details = fields.renamed(reply.scope, json.loads(response.body)["error"])
    event = _error_event(reply, response.status_code if is_the_servers else 400, details)
    await reply.send({"type": "http.response.body", "body": event.encode()})
    return True


def _first_cause(error: BaseException) -> Any:
    """Starlette wraps what a stream raises."""
    if "response already started" in str(error) and error.__cause__:
        return _first_cause(error.__cause__)
    return _first_cause(grouped[0]) if (grouped := getattr(error, "exceptions", None)) else error


def _error_event(reply: _Reply, status: int, details: dict[str, Any]) -> str:
    body = web.error_body(reply.scope, status, details["message"], details.get("param"))
    if web.is_anthropics(reply.scope):
        return f"event: error\ndata: {json.dumps(body)}\n\n"
    if "/v1/responses" not in reply.scope["path"]:
        return f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n"
    details = body["error"] | {"code": "server_error" if status >= 500 else "invalid_request_error"}
    # OpenAI's SDK raises for an event that has the details under `error` too.
    event = details | {"type": "error", "sequence_number": reply.events, "error": details}
    return f"event: error\ndata: {json.dumps(event)}\n\n"


answer_errors = web.middleware(Errors)
