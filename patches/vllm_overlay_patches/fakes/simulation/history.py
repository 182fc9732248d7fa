"""What happens to an engine, as plain data."""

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
    """Beyond the fewest with which vLLM starts."""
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

    A recurrent layer's blocks are as long as those of FULL.
    """
    fine_hits: bool = False
    """A hit may end inside such a block, where the release allows that."""
    offloading: tuple[tuple[str, object], ...] = ()
    """That connector's options."""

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
    """None if it loads within the request's own step."""
    bad_block: int | None = None
    is_exact: bool = False
    """It need not end on a block, as where another node has computed all of the prompt but its last token."""


@dataclass(frozen=True)
class Arrival:
    name: str
    prompt: tuple[Text | Image, ...]
    max_tokens: int = 4
    stops: bool = False
    priority: int = 0
    adapter: int = 0
    is_turn: bool = False
    """Of a streaming input. That is closed once the history has no more events."""
    load: Load | None = None
    wants_no_hit: bool = False
    """As for the prompt's logprobs."""
    sent_in: int = 0
    """So many steps after its end a remote cache reads its blocks, as a decode node does a prefill node's."""


@dataclass(frozen=True)
class Abort:
    name: str


@dataclass(frozen=True)
class Reset:
    """As after a weight update: the prefix cache is emptied, and running requests start again."""

    connector: bool = False
    """Its cache is emptied too."""


@dataclass(frozen=True)
class Pause:
    """Around a weight update: the engine is paused, its caches are emptied, and it is resumed."""

    mode: str = "wait"
    """Or "keep" or "abort", for the requests that it has."""


Event = Arrival | Abort | Reset | Pause | int
"""A number is so many turns of the engine's loop."""
