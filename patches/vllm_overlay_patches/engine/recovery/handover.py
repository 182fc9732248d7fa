"""Takes over a request whose first tokens came from another engine, which has since died."""

from typing import Any

from vllm_overlay import attached
from vllm_overlay_patches.common.replays import Progress
from vllm_overlay_patches.compat.engine import Engine
from vllm_overlay_patches.engine.recovery import replay
from vllm_overlay_patches.engine.recovery.journal import Entry


class Ability:
    obstacle: str | None = "a worker that could not be asked"
    """The feature of this engine with which replay has not been validated, if there is one."""


def take_over(engine: Engine, arrival: Any, fresh: Any, progress: Progress) -> Any:
    """`fresh` is the `Request` that vLLM has made of the arrival. vLLM ends the request if this raises."""
    if obstacle := attached(engine, Ability).obstacle:
        raise replay.NotReplayable(f"its engine was restarted, and replay is not validated with {obstacle}")
    entry = Entry(arrival)
    entry.turns[0].sent += progress.sent
    entry.request, fresh.num_cached_tokens = fresh, progress.num_cached_tokens
    request = replay.rebuild(engine, entry)
    request._overlay_already_sent = progress.sent
    return request
