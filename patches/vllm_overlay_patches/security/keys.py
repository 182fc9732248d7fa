"""Asks for the API key where vLLM's own middleware would let a request through."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType

from starlette.datastructures import Headers
from starlette.routing import get_route_path  # type: ignore[attr-defined,unused-ignore]

from vllm_overlay import Target
from vllm_overlay_patches.common import refusals
from vllm_overlay_patches.compat import authentication
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.hook_points import web

_SURELY_GUARDED = {"path": "/v1", "root_path": "", "headers": [], "method": "GET"}
IsGuarded = Callable[[str, ModuleType], bool]
"""This is given the path by which a request will be routed, and the module of vLLM's middleware."""


def demand(target: Target, is_guarded: IsGuarded) -> None:
    """This adds middleware, since under `python -m` a hook may be unable to reach vLLM's own."""
    probes.has_api_key_middleware.require(target)
    web.middleware(partial(_KeyCheck, target.patch, is_guarded))(target)


class _KeyCheck:
    def __init__(self, patch: str, is_guarded: IsGuarded, app: web.App) -> None:
        self._patch, self._is_guarded, self._app = patch, is_guarded, app

    async def __call__(self, scope: web.Scope, receive: web.Receive, send: web.Send) -> None:
        if scope["type"] in ("http", "websocket") and scope.get("method") != "OPTIONS":
            for layer in scope["app"].user_middleware:  # vLLM's is there only if the server has a key
                if getattr(layer.cls, "__name__", None) != authentication.MIDDLEWARE:
                    continue
                home = sys.modules[layer.cls.__module__]
                if home.__name__.startswith(("vllm.", "__m")) and self._is_guarded(
                    get_route_path(scope), home
                ):
                    vllms = layer.cls(self._app, *layer.args, **layer.kwargs)
                    reason = f"{scope['path']} needs the API key"
                    if not vllms.verify_token(Headers(scope=scope)) and refusals.note(self._patch, reason):
                        await vllms({**scope, **_SURELY_GUARDED}, receive, send)  # vLLM's own refusal
                        return
        await self._app(scope, receive, send)
