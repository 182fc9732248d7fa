"""Ties a budget to a request, in whichever task or thread its media are loaded."""

import contextvars
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from vllm_overlay import Proceed, Target, noting
from vllm_overlay_patches.compat.probes import front_end as probes
from vllm_overlay_patches.hook_points import web
from vllm_overlay_patches.security.media_limits import budget


def budget_each_request(target: Target) -> None:
    probes.loads_media_without_a_budget.require(target)
    web.middleware(_Budgeted)(target)


class _Budgeted:
    def __init__(self, app: web.App) -> None:
        self._app = app

    async def __call__(self, scope: web.Scope, receive: web.Receive, send: web.Send) -> None:
        if scope["type"] == "http":  # each has a task, and so a context, of its own
            budget.OF_THE_REQUEST.set(budget.Budget())
        await self._app(scope, receive, send)


def budget_each_conversation(target: Target) -> None:
    """Pooling routes parse in threads that do not know their request."""
    probes.loads_media_without_a_budget.require(target)
    target.find("parse_chat_messages")
    target.around("parse_chat_messages", _with_a_budget)


def _with_a_budget(proceed: Proceed[object]) -> object:
    return noting(budget.OF_THE_REQUEST, budget.current(), proceed)


def follow_into_threads(target: Target) -> None:
    probes.loads_media_without_a_budget.require(target)
    target.replace("global_thread_pool", _InContext(target.get("global_thread_pool")))


class _InContext:
    def __init__(self, pool: Executor) -> None:
        self._pool = pool

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._pool.submit(contextvars.copy_context().run, work, *args, **kwargs)
