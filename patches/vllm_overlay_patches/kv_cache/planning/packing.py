"""Puts layers into groups so that the pool holds the most tokens."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from vllm_overlay_patches.kv_cache.planning.geometry import Geometry, Group, Kernel, Kind, Plan
from vllm_overlay_patches.kv_cache.planning.sizes import (
    Sizes,
    blocks_for,
    multiples_from,
    price_of_hits,
    smallest_page,
    uniform_sizes,
)


class _Bucket(NamedTuple):
    """Layers that may share a group."""

    layers: tuple[str, ...]
    block: int
    blocks_per_request: int
    recurrent: bool


class _Candidate(NamedTuple):
    price: float
    groups: int
    build: Callable[[], Plan]


def roomiest_plans(geometry: Geometry, most_groups: int) -> Iterator[Plan]:
    """Yields plans with at most `most_groups` groups, best first."""
    candidates = [*_uniform(geometry), *(_overlaid(geometry) if geometry.mixed_pages else ())]
    allowed = (each for each in candidates if each.groups <= most_groups)
    return (each.build() for each in sorted(allowed, key=lambda each: (each.price, each.groups)))


def uniform_plan(geometry: Geometry, sizes: Sizes, width: int) -> Plan:
    """Makes groups of at most `width` layers, all with the same page size."""
    buckets = _buckets(geometry, sizes.blocks)
    return _plan([group for bucket in buckets for group in _spread(bucket, [sizes.page] * width)])


def with_the_drafter_whole(geometry: Geometry, sizes: Sizes) -> Plan:
    """Makes groups wide enough for all the drafter's layers. Other layers of its kind fill its group up."""
    buckets = [
        _Bucket(kind.layers, block, kind.blocks_per_request(block), not kind.token_bytes)
        for kind, block in zip(geometry.kinds, sizes.blocks, strict=True)
    ]
    least = len(geometry.drafter)
    widths = sorted(max(width, least) for width in _widths(buckets))
    width = min(widths, key=lambda width: width * _count(buckets, [width] * len(buckets))[1])
    slots, groups = [sizes.page] * width, []
    for bucket in buckets:
        if geometry.drafter.isdisjoint(bucket.layers):
            groups += _spread(bucket, slots)
        else:
            layers = tuple(sorted(bucket.layers, key=geometry.drafter.__contains__))
            for part in (layers[:-width], layers[-width:]):
                groups += _spread(bucket._replace(layers=part), slots)
    return _plan(groups)


def _uniform(geometry: Geometry) -> Iterator[_Candidate]:
    for sizes in uniform_sizes(geometry):
        buckets = _buckets(geometry, sizes.blocks)
        hits = price_of_hits(geometry, [each.block for each in buckets if not each.recurrent])
        for width in _widths(buckets):
            groups, blocks = _count(buckets, [width] * len(buckets))
            price = blocks * width * sizes.page * hits
            yield _Candidate(price, groups, partial(uniform_plan, geometry, sizes, width))


def _widths(buckets: Sequence[_Bucket]) -> set[int]:
    counts = (len(bucket.layers) for bucket in buckets)
    return {-(-count // groups) for count in counts for groups in range(1, count + 1)}


def _overlaid(geometry: Geometry) -> Iterator[_Candidate]:
    """Gives one group's attention layers just the pages they need, and lays the other groups over them."""
    for lead in geometry.attention:
        rest = (kind for kind in geometry.attention if kind.policy == lead.policy and kind is not lead)
        hosts = [lead, *sorted(rest, key=lambda kind: -kind.token_bytes)]
        if len(hosts) == 1:
            continue
        least = smallest_page([lead, *(kind for kind in geometry.kinds if kind not in hosts)])
        step = math.lcm(*(kind.step for kind in hosts))
        for block in multiples_from(-(-least // lead.token_bytes), step):
            if _kernels_agree([kind.kernel for kind in hosts if kind.kernel], block):
                yield from _overlays_of(geometry, hosts, block)


def _kernels_agree(kernels: Sequence[Kernel], block: int) -> bool:
    """A group has one block table, so its kernels must split a block alike."""
    splits = [block, *(size for kernel in kernels for size in kernel.sizes if block % size == 0)]
    return any(
        all(size in each.sizes or any(size % base == 0 for base in each.multiples_of) for each in kernels)
        for size in splits
    )


def _overlays_of(geometry: Geometry, hosts: Sequence[Kind], block: int) -> Iterator[_Candidate]:
    host = Group(block, {layer: block * kind.token_bytes for kind in hosts for layer in kind.layers})
    page = block * hosts[0].token_bytes
    # A state can lie in any page that is large enough; other attention layers were sized for the lead's.
    for_states = [each for each in host.pages.values() if each >= page]
    for_attention = [page] * len(hosts[0].layers)
    for blocks in blocks_for(geometry, page, dict.fromkeys(hosts, block)):
        guests = [each for each in _buckets(geometry, blocks) if each.layers[0] not in host.pages]
        slots = [for_states if guest.recurrent else for_attention for guest in guests]
        groups, guest_blocks = _count(guests, [len(each) for each in slots])
        cost = (hosts[0].blocks_per_request(block) + guest_blocks) * sum(host.pages.values())
        hits = price_of_hits(geometry, [block, *(each.block for each in guests if not each.recurrent)])
        yield _Candidate(cost * hits, 1 + groups, partial(_overlaid_plan, host, guests, slots))


def _overlaid_plan(host: Group, guests: Sequence[_Bucket], slots: Sequence[Sequence[int]]) -> Plan:
    return _plan([host, *(group for pair in zip(guests, slots, strict=True) for group in _spread(*pair))])


def _buckets(geometry: Geometry, blocks: Sequence[int]) -> list[_Bucket]:
    buckets: dict[tuple[int, int, Kernel | None], _Bucket] = {}
    for kind, block in zip(geometry.kinds, blocks, strict=True):
        key = kind.policy, block, kind.kernel
        layers = (buckets[key].layers if key in buckets else ()) + kind.layers
        buckets[key] = _Bucket(layers, block, kind.blocks_per_request(block), not kind.token_bytes)
    return list(buckets.values())


def _count(buckets: Sequence[_Bucket], widths: Sequence[int]) -> tuple[int, int]:
    """Returns how many groups the buckets make, and how many blocks a request takes from them."""
    groups = [-(-len(bucket.layers) // width) for bucket, width in zip(buckets, widths, strict=True)]
    return sum(groups), sum(n * each.blocks_per_request for n, each in zip(groups, buckets, strict=True))


def _spread(bucket: _Bucket, slots: Sequence[int]) -> list[Group]:
    groups = -(-len(bucket.layers) // len(slots))
    return [
        Group(bucket.block, dict(zip(bucket.layers[first::groups], slots, strict=False)))
        for first in range(groups)
    ]


def _plan(groups: Sequence[Group]) -> Plan:
    return Plan(tuple(groups), math.gcd(*(group.block for group in groups)))
