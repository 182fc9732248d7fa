"""Holds a request up against a model runner's limits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Limits:
    """None means that the runner has no such limit."""

    logit_bias: int | None = None
    allowed_token_ids: int | None = None
    stop_token_ids: int | None = None
    bad_words: int | None = None
    bad_word_tokens: int | None = None
    prompt_plus_min_tokens: int | None = None
    prompt_plus_max_tokens: int | None = None
    seeds: range | None = None
    stores_unused_seeds: bool = False


@dataclass(frozen=True)
class Excess:
    parameter: str
    message: str


def first_excess(
    limits: Limits, params: Any, prompt_length: int, words_to_tokenize: int = 0
) -> Excess | None:
    """Exact once vLLM has merged in its EOS ids and tokenized the bad words; before that, a lower bound."""
    for parameter, amount, counted, limit in _measures(limits, params, prompt_length, words_to_tokenize):
        if limit is not None and amount > limit:
            return Excess(
                parameter, f"{parameter} is too large: {amount} {counted}, and the limit is {limit}."
            )
    return _seed_excess(limits, params)


def _measures(
    limits: Limits, params: Any, prompt_length: int, words: int
) -> Iterator[tuple[str, int, str, int | None]]:
    if params.logit_bias:
        yield "logit_bias", len(params.logit_bias), "entries", limits.logit_bias
    if params.allowed_token_ids:
        yield "allowed_token_ids", len(params.allowed_token_ids), "entries", limits.allowed_token_ids
    if params.min_tokens:
        counted = "ids with min_tokens set, counting the model's own end-of-sequence ids"
        yield "stop_token_ids", len(params.all_stop_token_ids), counted, limits.stop_token_ids
        total = prompt_length + params.min_tokens
        yield "min_tokens", total, "tokens with the prompt", limits.prompt_plus_min_tokens
    if params.max_tokens:
        total = prompt_length + params.max_tokens
        yield "max_tokens", total, "tokens with the prompt", limits.prompt_plus_max_tokens
    if sequences := params.bad_words_token_ids:
        counted = "token sequences (a word with and without a leading space can be two)"
        yield "bad_words", len(sequences), counted, limits.bad_words
        yield "bad_words", sum(map(len, sequences)), "tokens in all", limits.bad_word_tokens
    elif words:
        yield "bad_words", words, "words", limits.bad_words


def _seed_excess(limits: Limits, params: Any) -> Excess | None:
    if params.seed is None or limits.seeds is None:
        return None
    if params.sampling_type.name == "GREEDY" and not limits.stores_unused_seeds:
        return None
    lowest, highest = limits.seeds[0], limits.seeds[-1] - (params.n - 1)  # completion i gets seed + i
    if lowest <= params.seed <= highest:
        return None
    when = f" when n is {params.n}" if params.n > 1 else ""
    return Excess("seed", f"seed is out of range: the limits are {lowest} and {highest}{when}.")
