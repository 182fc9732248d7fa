"""What a plan is made from, and what a plan is.

A *block* is the number of tokens that the cache manager allocates at once, and a *page* is the bytes that
one layer gives to a block. A *group* of layers shares one table of blocks. All groups draw on one pool, so
the first layers of all groups overlay the same memory, as do the second, and so on.
"""

import enum
from dataclasses import dataclass
from functools import cached_property


class Padding(enum.Enum):
    """Says when a layer can be given a page larger than its tokens need."""

    NEVER = enum.auto()
    UNSPLIT = enum.auto()
    """It can be padded only if its kernel does not split the block."""
    ALWAYS = enum.auto()


@dataclass(frozen=True)
class Kernel:
    """The blocks that an attention kernel takes. A larger block is split into several of `sizes`."""

    sizes: tuple[int, ...] = ()
    multiples_of: tuple[int, ...] = ()


@dataclass(frozen=True)
class Kind:
    """Layers that are alike. Attention layers have `token_bytes`, and recurrent ones `state_bytes`."""

    layers: tuple[str, ...]
    block: int
    """The block size as it was configured."""
    policy: int
    """Only layers with the same policy can be in one group."""
    token_bytes: int = 0
    state_bytes: int = 0
    reach: int = 1
    """The longest request holds blocks for this many tokens, and `spare` blocks more."""
    spare: int = 0
    step: int = 1
    """A block that we choose is a multiple of this."""
    alignment: int = 1
    """A page must be a multiple of this."""
    kernel: Kernel | None = None
    """This is None if the kernel is not known."""
    padding: Padding = Padding.NEVER
    chunk: int = 0
    """The chunk size of chunked local attention, which a block must divide."""

    def blocks_per_request(self, block: int) -> int:
        return -(-self.reach // block) + self.spare


@dataclass(frozen=True)
class Geometry:
    kinds: tuple[Kind, ...]
    prefix_caching: bool = False
    hashes_smallest_block: bool = False
    """Prefixes are hashed by the smallest block, and not by the blocks' common divisor."""
    longest_state_block: int | None = None
    wanted_block: int | None = None
    stages: tuple[frozenset[str], ...] = ()
    """The layers of each pipeline stage."""
    mixed_pages: bool = False
    """Layers of one group may have different pages."""
    drafter: frozenset[str] = frozenset()
    """Layers of one kind that the runner gives a single block table."""
    keeps_blocks: bool = False
    """The model's kernels rely on the configured blocks."""

    @cached_property
    def attention(self) -> tuple[Kind, ...]:
        return tuple(kind for kind in self.kinds if kind.token_bytes)

    @cached_property
    def recurrent(self) -> tuple[Kind, ...]:
        return tuple(kind for kind in self.kinds if not kind.token_bytes)

    @cached_property
    def kind_of(self) -> dict[str, Kind]:
        return {layer: kind for kind in self.kinds for layer in kind.layers}


@dataclass(frozen=True)
class Group:
    block: int
    pages: dict[str, int]
    """The page size of each layer, in the order in which the layers lie in memory."""


@dataclass(frozen=True)
class Plan:
    groups: tuple[Group, ...]
    hash_block: int

    def bytes_per_request(self, geometry: Geometry) -> int:
        """Returns what the longest request takes from the pool. The less it takes, the more tokens fit."""
        blocks = sum(
            geometry.kind_of[next(iter(group.pages))].blocks_per_request(group.block) for group in self.groups
        )
        return blocks * max(sum(group.pages.values()) for group in self.groups)

    def filled_per_request(self, geometry: Geometry) -> int:
        """Returns how much of `bytes_per_request` is not padding."""
        placed = ((geometry.kind_of[layer], group.block) for group in self.groups for layer in group.pages)
        return sum(
            kind.blocks_per_request(block) * (kind.state_bytes or block * kind.token_bytes)
            for kind, block in placed
        )
