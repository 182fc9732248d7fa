"""A request that joins decodes with one token left is padded to their length, and may then be clipped.

It keeps its drafts, by whose number the sampler finds its rows. So it samples from the request before it.
"""

from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target, attached
from vllm_overlay.shortcuts import only_if
from vllm_overlay_patches.compat.code import source_of
from vllm_overlay_patches.seams.scheduler import SPLIT


class _Clipped(list[str]):
    """In the step that is being planned."""

    _overlay_as = "_overlay_clipped"


def unpad_what_is_clipped(target: Target) -> None:
    source = source_of(target.module.__name__)
    if "pad_spec_decode = True" not in source or source.count("pad_spec_decode = False") > 1:
        raise NotNeeded("the scheduler clips no padded row")
    target.before("Scheduler._make_cached_request_data", _drop_the_drafts)  # the first to read them
    SPLIT.around(target, "padding", _one_token_if_clipped)


def _one_token_if_clipped(
    proceed: Proceed[int],
    scheduler: Any,
    request: Any,
    num_new_tokens: int,
    num_new_local_computed_tokens: int,
    num_external_computed_tokens: int,
) -> int:
    if not 0 < (count := proceed()) < num_new_tokens or request.status.name == "RUNNING":
        return count
    start = request.num_computed_tokens + num_new_local_computed_tokens + num_external_computed_tokens
    if start != request.num_tokens - 1:
        return count
    attached(scheduler, _Clipped).append(request.request_id)
    return 1


@only_if("scheduler._overlay_clipped")
def _drop_the_drafts(scheduler: Any, spec_decode_tokens: dict[str, list[int]]) -> None:
    clipped = attached(scheduler, _Clipped)
    while clipped:
        spec_decode_tokens.pop(clipped.pop(), None)
