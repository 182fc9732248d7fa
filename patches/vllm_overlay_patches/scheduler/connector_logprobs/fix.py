"""vLLM skips its own prefix cache for a request that needs every prompt position, but not a connector's."""

from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.seams.spying import spy_on

Hit = tuple[int | None, bool]


def skip_external_hits(target: Target) -> None:
    if "request.skip_reading_" in source_of(target.module.__name__):
        raise NotNeeded("this release's scheduler drops a connector's hit for such a request")
    target.after("Scheduler.__init__", _watch_the_connector)


def _watch_the_connector(_: None, scheduler: Any) -> None:
    if scheduler.connector is not None:  # of any class, so its method is replaced on the instance
        spy_on(scheduler.connector, "get_num_new_matched_tokens", _without_the_hit)


def _without_the_hit(hit: Hit, request: Any, *_: object, **__: object) -> Hit:
    """The connector has still been asked, since some begin their record of a request there."""
    return (0, False) if request.skip_reading_prefix_cache else hit
