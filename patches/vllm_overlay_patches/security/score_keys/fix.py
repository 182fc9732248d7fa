"""The worker keeps a query's embedding under the request's id, which the client may choose."""

import uuid
from collections.abc import Awaitable
from typing import Any

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat.probes import front_end as probes


def rename_the_call(target: Target) -> None:
    target.find("ServingScores._late_interaction_score")
    target.around("ServingScores._late_interaction_score", _renamed, watch=False)


def _renamed(proceed: Proceed[object], _: object, request_id: str) -> object:
    return proceed(request_id=f"{request_id}-{uuid.uuid4().hex}")


def rename_each_half(target: Target) -> None:
    probes.keys_queries_by_request_id.require(target)
    for half in ("queries", "docs"):
        target.around(f"ServingScores._flash_late_interaction_encode_{half}", _while_renamed, watch=False)


async def _while_renamed(proceed: Proceed[Awaitable[object]], _: object, ctx: Any) -> object:
    given = ctx.request_id
    ctx.request_id = f"{given}-{attached(ctx, uuid.uuid4).hex}"
    try:
        return await proceed()
    finally:
        ctx.request_id = given  # the reply has it
