"""A request's JSON body, which is read and parsed once for all the patches that look at it."""

import contextlib
import json
import math
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from itertools import islice
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.common import refusals
from vllm_overlay_patches.hook_points import web

_NOTED, _NAMES = "vllm_overlay.fields", "vllm_overlay.names"
_CHECKED_FIELDS = (
    "chat_template_kwargs",
    "mm_processor_kwargs",
    "media_io_kwargs",
    "features",
    "kv_transfer_params",
)
_MOST_NAMES = 200
SEVERAL_PROMPTS = "several prompts"
"""This key is among the fields if a completion request has more than one prompt."""
Check = Callable[[dict[str, Any], Any], Iterable[tuple[str, str]]]
"""A check takes those fields and the application's state, and yields problems as admission does."""


@dataclass
class Body:
    size: int
    """The size may be more than was read."""
    text: bytes
    """This is empty for a multipart form."""
    receive: web.Receive
    """This ASGI callable delivers the body again."""


def is_expected(scope: web.Scope) -> bool:
    return scope["type"] == "http" and scope["method"] not in ("GET", "HEAD", "OPTIONS")


async def read(scope: web.Scope, receive: web.Receive, most: float = math.inf) -> Body | None:
    """Stops once the body is known to be over `most` bytes. Returns None if the client has left."""
    headers = dict(reversed(scope["headers"]))  # of two with one name, the routes go by the first
    declared = headers.get(b"content-length", b"")
    size, content, message = int(declared) if declared.isdigit() else 0, bytearray(), None
    while size <= most and (message is None or message.get("more_body")):
        if (message := await receive())["type"] != "http.request":
            return None
        content += message.get("body", b"")
        size = max(size, len(content))
    unread: list[web.Message] = [{"type": "http.request", "body": bytes(content)}]

    async def replay() -> web.Message:
        return unread.pop() if unread else await receive()

    is_form = headers.get(b"content-type", b"").lower().startswith(b"multipart/form-data")
    return Body(size, b"" if is_form else unread[0]["body"], replay)


def note(scope: web.Scope, document: object) -> None:
    """Keeps only the fields that checks read, so that a running request has no second copy of its prompt."""
    fields = document if isinstance(document, dict) else {}
    scope[_NOTED] = {name: fields[name] for name in _CHECKED_FIELDS if fields.get(name)}
    scope[_NAMES] = [name for name, value in islice(fields.items(), _MOST_NAMES) if value]
    prompts = fields.get("prompt")
    if isinstance(prompts, list) and len(prompts) > 1 and not isinstance(prompts[0], int):
        scope[_NOTED][SEVERAL_PROMPTS] = True


def names_of_fields(scope: web.Scope) -> list[str]:
    """It is empty if no patch has read the body."""
    names: list[str] = scope.get(_NAMES, [])
    return names


def refuse(
    patch: str,
    scope: web.Scope,
    send: web.Send,
    problem: tuple[str, str],
    status: int = HTTPStatus.BAD_REQUEST,
) -> Awaitable[None] | None:
    """Returns the reply to await, or None if refusals are only observed."""
    if not refusals.note(patch, message := "{} {}.".format(*problem)):
        return None
    return web.send_json(send, int(status), web.error_body(scope, int(status), message, problem[0]))


def check(problems_in: Check) -> Callable[[Target], None]:
    """Turns a generator of problems into the fix for a hook on `vllm.entrypoints.serve`."""

    def fix(target: Target) -> None:
        web.middleware(partial(_Checked, target.patch, problems_in), web.BODY_CHECKS)(target)

    return fix


class _Checked:
    def __init__(self, patch: str, problems_in: Check, app: web.App) -> None:
        self._patch, self._problems_in, self._app = patch, problems_in, app

    def __call__(self, scope: web.Scope, receive: web.Receive, send: web.Send) -> Awaitable[None]:
        if _NOTED not in scope and is_expected(scope):
            return self._after_reading(scope, receive, send)
        if fields := scope.get(_NOTED):
            problem = next(iter(self._problems_in(fields, scope["app"].state)), None)
            if problem and (refusal := refuse(self._patch, scope, send, problem)):
                return refusal
        return self._app(scope, receive, send)

    async def _after_reading(self, scope: web.Scope, receive: web.Receive, send: web.Send) -> None:
        if body := await read(scope, receive):
            scope[_NOTED], receive = {}, body.receive
            with contextlib.suppress(ValueError, RecursionError):  # vLLM says what is wrong with it
                note(scope, json.loads(body.text))
            del body
            await self(scope, receive, send)
