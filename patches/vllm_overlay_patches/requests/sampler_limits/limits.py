"""Compares a request with a model runner's limits."""

from collections.abc import Iterator

from vllm_overlay_patches.compat.front_end import Params
from vllm_overlay_patches.compat.sampler_limits import Limits
from vllm_overlay_patches.hook_points.admission import Problem


def excesses(
    limits: Limits, params: Params, prompt_length: int, words_to_tokenize: int = 0
) -> Iterator[Problem]:
    """This is exact once vLLM has added its EOS ids and tokenized the bad words, and a lower bound before."""
    for parameter, amount, counted, limit in _measures(limits, params, prompt_length, words_to_tokenize):
        if limit is not None and amount > limit:
            yield parameter, f"is too large: {amount} {counted}, and the limit is {limit}; send less"
    is_stored = limits.stores_unused_seeds or params.sampling_type.name != "GREEDY"
    if params.seed is not None and limits.seeds is not None and is_stored:
        lowest, highest = limits.seeds[0], limits.seeds[-1] - (params.n - 1)  # completion i gets seed + i
        if not lowest <= params.seed <= highest:
            when = f" when n is {params.n}" if params.n > 1 else ""
            yield "seed", f"is out of range: the limits are {lowest} and {highest}{when}"


def _measures(
    limits: Limits, params: Params, prompt_length: int, words: int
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
