"""Finds the block size of each kind of layer, for a page size that all layers share."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vllm_overlay_patches.kv_cache.planning.geometry import Geometry, Kind, Padding

# Past this many steps above the smallest page that works, a page only wastes more.
STEPS_TRIED = 16
# Kernels read a page with 128-bit loads.
_KERNEL_PAGE_ALIGNMENT = 16
_USUAL_PROMPT = 4096
# Among plans this close for the longest request, the smallest page serves short requests best.
_AS_GOOD = 1.02


class Sizes(NamedTuple):
    page: int
    blocks: tuple[int, ...]
    """There is one block size for each of the geometry's kinds."""


def uniform_sizes(geometry: Geometry) -> list[Sizes]:
    """Returns the ways to give every layer the same page size, best first."""
    if geometry.keeps_blocks:
        return []
    found: list[Sizes] = []
    for page in sorted(set(_pages(geometry))):
        if not found or page <= STEPS_TRIED * found[0].page or page in _wanted_pages(geometry):
            found += (Sizes(page, blocks) for blocks in blocks_for(geometry, page))
    merits = {sizes: _merit(geometry, sizes) for sizes in found}
    ignores_user, price = min(merits.values(), default=(False, 0.0))
    good_enough = (ignores_user, price * _AS_GOOD)
    return sorted(merits, key=lambda sizes: (max(merits[sizes], good_enough), sizes.page))


def _merit(geometry: Geometry, sizes: Sizes) -> tuple[bool, float]:
    pairs = list(zip(geometry.kinds, sizes.blocks, strict=True))
    attention_blocks = [block for kind, block in pairs if kind.token_bytes]
    cost = sizes.page * sum(len(kind.layers) * kind.blocks_per_request(block) for kind, block in pairs)
    ignores_user = geometry.wanted_block not in (None, min(attention_blocks, default=None))
    return ignores_user, cost * price_of_hits(geometry, attention_blocks)


def price_of_hits(geometry: Geometry, blocks: Sequence[int]) -> float:
    """A hit ends on a multiple of every block, so a turn of a chat repeats up to that many tokens."""
    return 1 + geometry.prefix_caching * math.lcm(*blocks) / _USUAL_PROMPT


def smallest_page(kinds: Sequence[Kind]) -> int:
    return max(kind.state_bytes + kind.step * kind.token_bytes for kind in kinds)


def multiples_from(least: int, unit: int) -> range:
    first = -(-least // unit) * unit
    return range(first, first + STEPS_TRIED * unit, unit)


def blocks_for(
    geometry: Geometry, page: int, given: dict[Kind, int] | None = None
) -> Iterator[tuple[int, ...]]:
    """Yields the longest blocks that fit, those that divide each other, and those padded to the shortest."""
    given = given or {}
    filling = (kind for kind in geometry.attention if page % (kind.step * kind.token_bytes) == 0)
    exact = given | {kind: page // kind.token_bytes for kind in filling if kind not in given}
    if any(page < kind.state_bytes for kind in geometry.recurrent):
        return
    shortest = min(exact.values(), default=page)
    for dividing, longest in ((False, page), (True, page), (True, shortest)):
        chosen = {
            kind: block
            for kind, block in exact.items()
            if block <= longest or kind in given or not _may_pad(kind)
        }
        for kind in geometry.attention:
            if kind not in chosen and all(chosen.values()):
                chosen[kind] = _padded_block(kind, page, longest, list(chosen.values()) if dividing else [])
        usable = all(chosen.values()) and _suit_chunks(geometry, chosen)
        if usable and (blocks := _with_state_blocks(geometry, chosen)):
            yield blocks


def _suit_chunks(geometry: Geometry, blocks: dict[Kind, int]) -> bool:
    """Chunked attention finds no prefix unless hits may end on each of its blocks."""
    between_hits = math.lcm(*blocks.values())
    return all(
        kind.chunk % block == 0 and (block == between_hits or not geometry.prefix_caching)
        for kind, block in blocks.items()
        if kind.chunk
    )


def _pages(geometry: Geometry) -> Iterator[int]:
    least = smallest_page(geometry.kinds)
    alignment = math.lcm(*(kind.alignment for kind in geometry.kinds))
    rigid = [kind for kind in geometry.attention if not _may_pad(kind)]
    for unpadded in (geometry.attention, *([kind, *rigid] for kind in geometry.attention)):
        unit = math.lcm(alignment, *(kind.step * kind.token_bytes for kind in unpadded))
        yield from multiples_from(least, unit)
    yield from (page for page in _wanted_pages(geometry) if page % alignment == 0)


def _wanted_pages(geometry: Geometry) -> list[int]:
    return [geometry.wanted_block * kind.token_bytes for kind in geometry.attention if geometry.wanted_block]


def _may_pad(kind: Kind) -> bool:
    return kind.padding is not Padding.NEVER and kind.kernel is not None


def _padded_block(kind: Kind, page: int, longest: int, others: Sequence[int]) -> int:
    """Returns the longest block that fits, and divides or is divided by each of the others, or else 0."""
    if not _may_pad(kind):
        return 0
    for block in _blocks_up_to(min(longest, page // kind.token_bytes), kind.step, others):
        if all(block % other == 0 or other % block == 0 for other in others):
            pieces = _pieces(kind, block)
            allowed = pieces == 1 or (pieces and kind.padding is Padding.ALWAYS)
            if allowed and page % (pieces * _KERNEL_PAGE_ALIGNMENT) == 0:
                return block
    return 0


def _blocks_up_to(longest: int, step: int, others: Sequence[int]) -> Iterator[int]:
    """Yields the multiples of all the others, and then the divisors of the longest, in falling order."""
    unit = math.lcm(step, *others)
    yield from range(longest // unit * unit, 0, -unit)
    if others and longest:
        whole = max(others)
        parts = range(-(-whole // longest), whole // step + 1)
        yield from (whole // count for count in parts if whole % (count * step) == 0)


def _pieces(kind: Kind, block: int) -> int:
    """Returns how many kernel blocks a block is split into, or 0 if the kernel cannot take it."""
    assert kind.kernel is not None
    if any(block % base == 0 for base in kind.kernel.multiples_of):
        return 1
    return min((block // size for size in kind.kernel.sizes if block % size == 0), default=0)


def _with_state_blocks(geometry: Geometry, attention: dict[Kind, int]) -> tuple[int, ...] | None:
    if not geometry.prefix_caching:
        return tuple(attention.get(kind, kind.block) for kind in geometry.kinds)
    common = math.gcd(*(attention.values() or (kind.block for kind in geometry.kinds)))
    if not geometry.recurrent:
        if geometry.hashes_smallest_block and common != min(attention.values()):
            return None
        return tuple(attention[kind] for kind in geometry.kinds)
    step = math.lcm(*(kind.step for kind in geometry.recurrent))
    longest = min(common, geometry.longest_state_block or common) // step * step
    state_block = next((block for block in range(longest, 0, -step) if common % block == 0), None)
    return tuple(attention.get(kind, state_block) for kind in geometry.kinds) if state_block else None
