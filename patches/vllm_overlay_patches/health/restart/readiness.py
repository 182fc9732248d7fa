"""Makes `/health?ready` fail during a restart. Stock vLLM ignores the query, so the probe fits it too."""

from collections.abc import Awaitable
from http import HTTPStatus
from urllib.parse import parse_qs

from vllm_overlay_patches.compat.config import setting
from vllm_overlay_patches.hook_points import web


def _with_readiness(app: web.App) -> web.App:
    def answer(scope: web.Scope, receive: web.Receive, send: web.Send) -> Awaitable[None]:
        if scope.get("query_string") and _asks_for_readiness(scope) and _is_restarting(scope):
            status = HTTPStatus.SERVICE_UNAVAILABLE
            return web.send_json(
                send, status, web.error_body(scope, status, "The engine is being restarted.")
            )
        return app(scope, receive, send)

    return answer


def _asks_for_readiness(scope: web.Scope) -> bool:
    query = parse_qs(scope["query_string"].decode("latin-1"), keep_blank_values=True)
    return bool(scope["path"].endswith("/health")) and "ready" in query


def _is_restarting(scope: web.Scope) -> bool:
    engines = setting(scope["app"].state, "engine_client.engine_core._overlay_engines")
    return engines is not None and not engines.is_any_serving()


answer_probes = web.middleware(_with_readiness)
