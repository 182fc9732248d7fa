"""What passes between the keeper, its engines and their workers."""

from typing import Any, NamedTuple

Fingerprints = dict[str, str]
"""A digest of each parameter's layout and contents, by its name."""


class Reserve(NamedTuple):
    """The GPU memory that is set aside for a standby, in bytes."""

    for_torch: int
    outside_torch: int
    """This is for NCCL, libraries' workspaces and the scratch block."""
    context: int


class SharedMemory(NamedTuple):
    """Describes the GPU memory of one rank."""

    weight_blocks: list[int]
    """The size of each physical allocation."""
    weights: dict[str, list[int]]
    """For the digest of a weight's bytes, the offsets at which such a weight lies."""
    cache_blocks: list[int]
    cache_budget: int
    """What `determine_available_memory` answered. A standby must arrive at the same KV cache config."""
    reserve: Reserve
    total_bytes: int


class Rank(NamedTuple):
    """What a worker of an engine that loaded its own weights leaves to the standbys."""

    fingerprints: Fingerprints
    memory: SharedMemory | None = None
    """This is None on a CPU."""
    descriptors: tuple[Any, ...] = ()
    """One for each block of weights, and then for each block of the KV cache."""


class Role(NamedTuple):
    ranks: list[Rank] | None = None
    """This is None for an engine that loads its own weights, and is set for a standby."""


class Loaded(NamedTuple):
    """From an engine that has loaded its own weights. Its descriptors have been sent ahead."""

    ranks: list[Rank]


class Serving:
    """From an engine that every API server has reached."""


class WarmedUp:
    """From a standby, which now waits for the notice with which it takes over."""


class Declined(NamedTuple):
    """From an engine or a worker, which says why there can be no standby."""

    reason: str
