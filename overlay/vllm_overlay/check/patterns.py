"""Generates traffic for the boundaries at which vLLM changes kernels, CUDA graphs or batch rows."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from vllm_overlay.check.client import Engine

PROSE = (
    "The ferry left the harbour before sunrise, carrying forty passengers, two trucks and a crate of hens. "
    "By noon the wind had turned, and the captain chose the longer route behind the islands. Nobody "
    "complained. A teacher marked essays on fractions, while her neighbour explained how to repair a bicycle "
    "chain with a nail and a stone. In 1987 the same crossing took nine hours; today it takes five. Water "
    "expands when it freezes, which is why the pipes on deck are drained every October. The cook served "
    "lentil soup, black bread and coffee, then wrote the day's figures into a green notebook: 38 meals, 12 "
    "litres of milk, one broken plate. Why do gulls follow ships? Some say for scraps, others for the rising "
    "air. A child counted lighthouses and fell asleep after the third. When the engine finally slowed, the "
    "town appeared through the rain, small and yellow, with its church, its school and its one taxi."
)
DEFAULT_REQUESTS = 240
LONGEST_PROMPT = 17_000
SHORTEST_CONTEXT = 100
_GUESSED_SPECULATIVE_TOKENS = 4
_NO_CHUNK_SIZE = "give --max-num-batched-tokens, which the server does not tell"


@dataclass(frozen=True)
class Probe:
    prompt: list[int]
    options: dict[str, Any]


@dataclass(frozen=True)
class Pattern:
    name: str
    probes: list[Probe] = field(default_factory=list)
    concurrent: bool = False
    """If false, each request is sent alone, so that the shape of its batch does not depend on timing."""
    why_not: str = ""


class Traffic:
    """The same server gets the same traffic in every run."""

    def __init__(self, words: Sequence[int], engine: Engine, chunk_size: int | None, requests: int) -> None:
        self._words, self._engine, self._chunk_size = words, engine, chunk_size
        self._share = requests / DEFAULT_REQUESTS
        self._dice = random.Random(0)
        drafts = engine.speculative_tokens
        self.longest_decode = 1 + (_GUESSED_SPECULATIVE_TOKENS if drafts is None else drafts)

    def is_plain_prefill(self, length: int) -> bool:
        """Returns False if the prompt's last chunk may have a decode's length, and so meet the faults."""
        sizes = filter(None, (self._engine.cached_block_size, self._chunk_size))
        return not any(
            0 < rest <= self.longest_decode for rest in (length, *(length % size for size in sizes))
        )

    def for_noise(self) -> list[Probe]:
        """Three tokens are too few to follow accepted drafts, and these lengths are at no boundary."""
        lengths = [n for n in range(20, 61) if all(map(self.is_plain_prefill, range(n, n + 3)))] or [60]
        return [self._probe(self._dice.choice(lengths), 3) for _ in range(max(6, self._count(20)))]

    def patterns(self) -> Iterator[Pattern]:
        dice, short = self._dice, sorted({1, self.longest_decode})
        yield Pattern("one-token prompts", self._probes([1], 8))
        yield Pattern(
            "prompts as long as a decode", self._probes(range(max(2, self.longest_decode), 1, -1), 12)
        )
        yield self._short_last_chunks("a short chunk after a full one", self._chunk_size, short, shared=False)
        block = self._engine.cached_block_size
        # With a drafter, vLLM gives up the last block of a hit.
        yield self._short_last_chunks("a short chunk after a cached prefix", block and 2 * block, short, True)
        yield Pattern("prompt logprobs", self._probes([8, 12, 16, 24, 32, 48], 12, 1, prompt_logprobs=0))
        yield Pattern("long answers", self._probes([20, 21, 22, 23], 12, 32))
        yield Pattern("requests that come and go", self._probes(dice.sample(range(10, 60), 50), 70), True)
        yield Pattern("short prompts among others", self._probes([30, *short, 20, 40], 50), True)
        if why_not := self._why_not(block and 3 * block, shared=True):
            yield Pattern("shared prefixes", why_not=why_not)
        else:
            document = self._text(3 * (block or 0))
            prefixes = [document[: len(document) * dice.choice([2, 3]) // 3] for _ in range(self._count(40))]
            yield Pattern(
                "shared prefixes",
                [self._probe(dice.randrange(10, 40), after=each) for each in prefixes],
                True,
            )

    def _short_last_chunks(self, name: str, before: int | None, lengths: list[int], shared: bool) -> Pattern:
        if why_not := self._why_not(before, shared):
            return Pattern(name, why_not=why_not)
        common = self._text(before or 0)
        warming = [self._probe(10, after=common)] * shared
        rounds = range(self._count(3))
        return Pattern(
            name,
            warming
            + [
                self._probe(n, after=common if shared else self._text(len(common)))
                for _ in rounds
                for n in lengths
            ],
        )

    def _why_not(self, length: int | None, shared: bool) -> str:
        if length is None:
            return "the server has no /metrics, which tells the block size" if shared else _NO_CHUNK_SIZE
        if not length:
            return "prefix caching is off"
        if length + SHORTEST_CONTEXT > min(self._engine.max_model_len, LONGEST_PROMPT):
            return (
                f"it needs prompts of over {length} tokens, which is too long for this server or this check"
            )
        return ""

    def _probes(self, lengths: Iterable[int], count: int, tokens: int = 0, **options: object) -> list[Probe]:
        choices = list(lengths)
        return [
            self._probe(choices[n % len(choices)], tokens, (), **options) for n in range(self._count(count))
        ]

    def _probe(self, length: int, tokens: int = 0, after: Sequence[int] = (), **options: object) -> Probe:
        """Half the requests are greedy. The rest pick among three tokens, so that drafts are often wrong."""
        dice = self._dice
        if dice.random() < 0.5:
            allowed = dice.sample(sorted(set(self._words)), 3)
            options |= {"temperature": 2, "top_p": 1, "top_k": 3, "allowed_token_ids": allowed}
        options |= {"max_tokens": tokens or dice.randrange(6, 24), "logprobs": 0}
        return Probe([*after, *self._text(length)], options)

    def _text(self, length: int) -> list[int]:
        """Returns runs of prose, in an order that no other prompt has."""
        text: list[int] = []
        while len(text) < length:
            start = self._dice.randrange(len(self._words))
            text += self._words[start : start + self._dice.randrange(5, 30)]
        return text[:length]

    def _count(self, by_default: int) -> int:
        return max(1, round(by_default * self._share))
