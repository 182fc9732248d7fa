"""A request that joins decodes with one token left is padded to their length, and may then be clipped.

It keeps its drafts, by whose number the sampler finds its rows. So it samples from the request before it.
"""

import functools
import inspect
from typing import Any

from vllm_overlay import NotNeeded, Proceed, Target, Unrecognised
from vllm_overlay_patches.compat.code import source_of, takes
from vllm_overlay_patches.seams.scheduler import SPLIT, in_a_prefill
from vllm_overlay_patches.seams.spying import shadow

_DESCRIBE, _DRAFTS = "_make_cached_request_data", "spec_decode_tokens"
"""The first method to read a step's drafts, and its name for them."""


def unpad_what_is_clipped(target: Target) -> None:
    source = source_of(target.module.__name__)
    if "pad_spec_decode = True" not in source or source.count("pad_spec_decode = False") > 1:
        raise NotNeeded("the scheduler clips no padded row")
    if not takes(target.find(f"Scheduler.{_DESCRIBE}"), _DRAFTS):
        raise Unrecognised(f"{_DESCRIBE} has no parameter {_DRAFTS}")
    SPLIT.around(target, "padding", _one_token_if_clipped)


@in_a_prefill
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
    _drop_the_drafts(scheduler, request.request_id)
    return 1


def _drop_the_drafts(scheduler: Any, name: str) -> None:
    """vLLM has yet to note them. A wrapper on the class would cost every step of every engine."""
    describe = getattr(scheduler, _DESCRIBE)

    @functools.wraps(describe)  # a step may clip several rows
    def describe_without(*args: Any, **kwargs: Any) -> Any:
        undo()
        inspect.signature(describe).bind(*args, **kwargs).arguments[_DRAFTS].pop(name, None)
        return describe(*args, **kwargs)

    undo = shadow(scheduler, _DESCRIBE, describe_without)
