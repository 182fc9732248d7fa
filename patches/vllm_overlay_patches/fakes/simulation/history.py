"""Describes an engine's configuration and what happens to it, as plain data."""

from dataclasses import dataclass
from typing import NamedTuple

BLOCK, WINDOW, CONTEXT = 16, 32, 128
FULL, SLIDING, RECURRENT = "full", "sliding", "recurrent"
SECOND, CHUNKED = "second", "chunked"
"""Full attention of another shape, such as a drafter's; and attention within chunks of a window's length."""
HYBRID, WINDOWED = (FULL, RECURRENT), (FULL, SLIDING)
OFFLOADING = "offloading"


@dataclass(frozen=True)
class Setup:
    layers: tuple[str, ...] = (FULL,)
    spare_blocks: int = 60
    """The number of blocks beyond the fewest with which vLLM starts."""
    budget: int = CONTEXT
    longest_chunk: int = 0
    max_num_seqs: int = 4
    caching: bool = True
    reserves_prompts: bool = True
    priorities: bool = False
    async_scheduling: bool = False
    stages: int = 1
    drafts: int = 0
    reads_ahead: bool = False
    """The drafter is EAGLE's kind, which has KV slots of its own and sees the next token."""
    v2_runner: bool = True
    pooling: bool = False
    encoder_room: int = 64
    whole_images: bool = False
    adapters: int = 0
    connector: str = ""
    """OFFLOADING, or a remote cache's policy for a failed load: "fail" or "recompute"."""
    splits_prompts: bool = True
    long_blocks: str = ""
    """The kind of layer whose tokens take half the room, so that its blocks are twice as long.

    A Mamba layer's blocks are as long as those of FULL.
    """
    fine_hits: bool = False
    """A hit may end inside such a block, where the release allows that."""
    offloading: tuple[tuple[str, object], ...] = ()
    """The options of the offloading connector."""

    @property
    def state_block(self) -> int:
        return BLOCK * (1 + (self.long_blocks == FULL)) if self.caching else CONTEXT


class Text(NamedTuple):
    length: int
    topic: int = 0


class Image(NamedTuple):
    length: int
    name: str


@dataclass(frozen=True)
class Load:
    """What a remote cache does for a request, once."""

    tokens: int
    lookups: int = 1
    steps: int | None = 1
    """This is None if the load happens within the request's own step."""
    bad_block: int | None = None
    is_exact: bool = False
    """The load need not end on a block boundary, as when a prefill node has computed the prompt."""


@dataclass(frozen=True)
class Arrival:
    name: str
    prompt: tuple[Text | Image, ...]
    max_tokens: int = 4
    stops: bool = False
    priority: int = 0
    adapter: int = 0
    is_turn: bool = False
    """This is a chunk of streaming input, which is closed once the history has no more events."""
    load: Load | None = None
    wants_no_hit: bool = False
    """The request skips the prefix cache, as one for prompt logprobs does."""
    sent_in: int = 0
    """A remote cache reads its blocks this many steps after its end, as a decode node would."""


@dataclass(frozen=True)
class Abort:
    name: str


@dataclass(frozen=True)
class Reset:
    """As after a weight update: the prefix cache is emptied, and running requests start again."""

    connector: bool = False
    """The KV connector's cache is emptied too."""


@dataclass(frozen=True)
class Pause:
    """Around a weight update: the engine is paused, its caches are emptied, and it is resumed."""

    mode: str = "wait"
    """The pause mode. It may also be "keep" or "abort"."""


Event = Arrival | Abort | Reset | Pause | int
"""A number stands for that many iterations of the engine's busy loop."""
