"""Checks a planned KV cache layout by laying it out. It shares no arithmetic with the planner."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from vllm_overlay_patches.kv_cache.planning.geometry import Geometry, Group, Kernel, Kind, Padding, Plan

# Enough for a first, a middle and a last block.
_POOL_BLOCKS = 3
_WIDEST_LOAD = 16


class _Span(NamedTuple):
    start: int
    end: int
    block_id: int
    group: int
    layer: str


def first_problem(geometry: Geometry, plan: Plan) -> str | None:
    """Returns None if the plan is sound."""
    for check in (_membership, _blocks, _chunks, _pages, _memory):
        if problem := next(check(geometry, plan), None):
            return problem
    return None


def _membership(geometry: Geometry, plan: Plan) -> Iterator[str]:
    placed = Counter(layer for group in plan.groups for layer in group.pages)
    for layer in sorted({*placed, *geometry.kind_of}):
        if placed[layer] != 1 or layer not in geometry.kind_of:
            yield f"{layer} is in {placed[layer]} groups"
    for group in plan.groups:
        if len({geometry.kind_of[layer].policy for layer in group.pages}) != 1:
            yield f"{', '.join(group.pages)} cannot share a block table"
    if (tables := sum(not geometry.drafter.isdisjoint(group.pages) for group in plan.groups)) > 1:
        yield f"the drafter's {len(geometry.drafter)} layers are in {tables} groups, and must be in one"
    pages = {page for group in plan.groups for page in group.pages.values()}
    if len(pages) > 1 and len(plan.groups) > 1 and not geometry.mixed_pages:
        yield f"groups need one page size, and have {sorted(pages)}"


def _blocks(geometry: Geometry, plan: Plan) -> Iterator[str]:
    if not geometry.prefix_caching:
        return
    recurrent = (each for each in plan.groups if geometry.kind_of[next(iter(each.pages))].state_bytes)
    state_blocks = sorted({group.block for group in recurrent})
    if len(state_blocks) > 1:
        yield f"Mamba layers disagree on their block: {state_blocks} tokens"
    smallest = min(group.block for group in plan.groups)
    hashed = smallest if geometry.hashes_smallest_block else plan.hash_block
    for group in plan.groups:
        if group.block % hashed:
            yield f"prefixes are hashed by {hashed} tokens, which does not divide a block of {group.block}"
    if state_blocks and geometry.longest_state_block and smallest > geometry.longest_state_block:
        yield f"a step of {geometry.longest_state_block} tokens cannot fill a block of {smallest}"


def _chunks(geometry: Geometry, plan: Plan) -> Iterator[str]:
    blocks = sorted({group.block for group in plan.groups})
    for group in plan.groups:
        chunk = geometry.kind_of[next(iter(group.pages))].chunk
        if chunk % (_kernel_block(geometry, group) or group.block):
            yield f"a block of {group.block} tokens does not divide attention's chunk of {chunk}"
        if chunk and geometry.prefix_caching and any(group.block % block for block in blocks):
            yield f"chunked attention finds no prefix unless its block is a multiple of {blocks} tokens"


def _pages(geometry: Geometry, plan: Plan) -> Iterator[str]:
    for group in plan.groups:
        kernel_block = _kernel_block(geometry, group)
        if kernel_block is None:
            yield f"no kernel block of {next(iter(group.pages))} divides its block of {group.block} tokens"
            continue
        for layer, page in group.pages.items():
            yield from _page(geometry.kind_of[layer], layer, page, group.block, group.block // kernel_block)


def _page(kind: Kind, layer: str, page: int, block: int, pieces: int) -> Iterator[str]:
    needed = kind.state_bytes or block * kind.token_bytes
    if page < needed or page % kind.alignment:
        yield f"{layer} needs {needed} bytes, in a multiple of {kind.alignment}, and has {page}"
    if page == needed or kind.state_bytes:
        return
    if kind.padding is Padding.NEVER:
        yield f"the page of {layer} cannot be padded"
    elif pieces > 1 and (kind.padding is Padding.UNSPLIT or page % (pieces * _WIDEST_LOAD)):
        yield f"the padded page of {layer} cannot be split into {pieces} kernel pages"


def _kernel_block(geometry: Geometry, group: Group) -> int | None:
    """Returns the block size if every kernel takes it, or else the largest listed size that divides it."""
    kernels = {kernel for layer in group.pages if (kernel := geometry.kind_of[layer].kernel)}
    listed = {size for kernel in kernels for size in kernel.sizes if group.block % size == 0}
    usable = (size for size in {group.block, *listed} if all(_takes(kernel, size) for kernel in kernels))
    return max(usable, default=None)


def _takes(kernel: Kernel, size: int) -> bool:
    return size in kernel.sizes or any(size % base == 0 for base in kernel.multiples_of)


def _memory(geometry: Geometry, plan: Plan) -> Iterator[str]:
    """Each rank lays out its own layers alone, so each is checked alone."""
    for stage in geometry.stages or (frozenset(geometry.kind_of),):
        held = [{name: page for name, page in each.pages.items() if name in stage} for each in plan.groups]
        pool = _POOL_BLOCKS * max(sum(pages.values()) for pages in held)
        open_spans: list[_Span] = []
        for span in sorted(_spans(geometry, plan, held)):
            if span.end > pool:
                yield f"block {span.block_id} of {span.layer} ends outside the pool"
            open_spans = [each for each in open_spans if each.end > span.start]
            for other in open_spans:
                # One block id belongs to one group at a time, so those may overlay each other.
                if other.block_id != span.block_id or other.group == span.group:
                    yield (
                        f"block {span.block_id} of {span.layer} overlaps "
                        f"block {other.block_id} of {other.layer}"
                    )
            open_spans.append(span)


def _spans(geometry: Geometry, plan: Plan, held: list[dict[str, int]]) -> Iterator[_Span]:
    for index, (group, pages) in enumerate(zip(plan.groups, held, strict=True)):
        kernel_block = _kernel_block(geometry, group) or group.block
        pieces, start = group.block // kernel_block, 0
        for layer, page in pages.items():
            kind = geometry.kind_of[layer]
            extent = kind.state_bytes or (pieces - 1) * (page // pieces) + kernel_block * kind.token_bytes
            for block_id in range(_POOL_BLOCKS):
                yield _Span(start, start + extent, block_id, index, layer)
                start += page
