"""Decides when a request may rightly end in an error."""

from collections.abc import Mapping, Sequence
from typing import Any

from vllm_overlay_patches.fakes.simulation import language
from vllm_overlay_patches.fakes.simulation.history import (
    BLOCK,
    CHUNKED,
    CONTEXT,
    FULL,
    RECURRENT,
    SECOND,
    SLIDING,
    WINDOW,
    Arrival,
    Image,
    Setup,
)


def may_fail(setup: Setup, core: Any, name: str, by_name: Mapping[str, Sequence[Arrival]]) -> bool:
    everyone, turns = [turn for each in by_name.values() for turn in each], by_name[name]
    # A request can share a block with one whose load fails within its step.
    failed = [each for each in everyone if each.load and each.load.bad_block is not None]
    read_a_bad_block = any(each.name == name or each.load.steps is None for each in failed if each.load)
    sizes = {part for each in everyone for part in each.prompt if isinstance(part, Image)}
    own = {part.name for each in turns for part in each.prompt if isinstance(part, Image)}
    return (
        (setup.connector == "fail" and read_a_bad_block)
        or None in language.answers(turns)
        or any(sum(each.name == image for each in sizes) > 1 for image in own)
        or _most_blocks(setup, turns) >= core.scheduler.kv_cache_config.num_blocks
    )


def _most_blocks(setup: Setup, turns: Sequence[Arrival]) -> int:
    written = sum(len(answer or ()) for answer in language.answers(turns))
    ahead = (setup.drafts + 1) * (2 if setup.async_scheduling else 1) + setup.drafts * setup.reads_ahead - 1
    tokens = min(CONTEXT, sum(part.length for turn in turns for part in turn.prompt) + written + ahead)
    blocks = {
        FULL: -(-tokens // BLOCK),
        SLIDING: min(-(-tokens // BLOCK), (WINDOW + setup.budget + ahead) // BLOCK + 2),
        RECURRENT: 1 + setup.caching + setup.drafts,
    }
    blocks |= {SECOND: blocks[FULL], CHUNKED: blocks[SLIDING]}
    return sum(blocks[kind] for kind in setup.layers)
