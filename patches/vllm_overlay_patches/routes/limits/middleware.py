"""Reads a request's body, and refuses an oversized one before vLLM has done any work on it."""

import contextlib
import json
import math
from collections.abc import Awaitable, Iterable
from http import HTTPStatus

from vllm_overlay_patches.common import limits, refusals
from vllm_overlay_patches.hook_points import bodies, web
from vllm_overlay_patches.routes.limits import sizes

_DEEPEST_PARSED = 900


class RequestLimitsMiddleware:
    def __init__(self, app: web.App) -> None:
        self._app, self._limits = app, limits.read()
        # A request that is only observed goes on to vLLM, which needs all of its body.
        self._most_read = math.inf if refusals.are_only_observed() else self._limits["body_bytes"]

    async def __call__(self, scope: web.Scope, receive: web.Receive, send: web.Send) -> None:
        if bodies.is_expected(scope):
            if (body := await bodies.read(scope, receive, self._most_read)) is None:
                return None
            if (excess := self._excess(scope, body)) and (refusal := self._refuse(scope, send, excess)):
                return await refusal
            receive = body.receive
            del body
        return await self._app(scope, receive, send)

    def _excess(self, scope: web.Scope, body: bodies.Body) -> sizes.Size | None:
        def first_over(measured: Iterable[sizes.Size]) -> sizes.Size | None:
            return next((each for each in measured if each.amount > self._limits[each.limit]), None)

        if excess := first_over(sizes.unparsed(body.size, body.text, self._limits)):
            return excess
        document = None
        try:
            with contextlib.suppress(ValueError):  # vLLM says what is wrong with it
                document = json.loads(body.text)
        except RecursionError:
            excess = first_over([sizes.Size("body", "nesting", _DEEPEST_PARSED)])
        bodies.note(scope, document)
        return excess or first_over(sizes.parsed(document, body.text, self._limits))

    def _refuse(self, scope: web.Scope, send: web.Send, excess: sizes.Size) -> Awaitable[None] | None:
        complaint = limits.too_large(excess.limit, excess.amount, self._limits[excess.limit])
        status = (
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE if excess.limit == "body_bytes" else HTTPStatus.BAD_REQUEST
        )
        return bodies.refuse("request-limits", scope, send, (excess.field, complaint), status)


add_the_middleware = web.middleware(RequestLimitsMiddleware)
