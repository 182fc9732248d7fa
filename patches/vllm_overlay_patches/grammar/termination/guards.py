"""The callbacks that guard the methods of `XgrammarGrammar`."""

from typing import Any

from vllm_overlay import Proceed
from vllm_overlay_patches.compat.grammars import XgrammarGrammar

REFUSES_MORE = "_overlay_refuses_more"
"""This attribute marks a grammar for which a token after the stop token is an error."""
_EVERY_TOKEN_ALLOWED = -1


def stop_tokens(grammar: XgrammarGrammar) -> frozenset[int]:
    return frozenset(grammar.matcher.stop_token_ids)


def through_first_stop(grammar: XgrammarGrammar, tokens: list[int]) -> list[int]:
    """A matcher either refuses a stop token or finishes on it, so it never needs to see more."""
    if len(tokens) < 2 or (stops := stop_tokens(grammar)).isdisjoint(tokens):
        return tokens
    return tokens[: 1 + next(index for index, token in enumerate(tokens) if token in stops)]


def is_finished(grammar: XgrammarGrammar) -> bool:
    return grammar._is_terminated


def needs_a_check(grammar: XgrammarGrammar, _: str, tokens: list[int], /) -> bool:
    """vLLM handles a single token rightly, as long as the matcher has not finished."""
    return grammar._is_terminated or len(tokens) > 1


def may_pass_the_stop(grammar: XgrammarGrammar, tokens: list[int]) -> bool:
    return grammar._is_terminated or through_first_stop(grammar, tokens) is not tokens


def accept_all_or_none(proceed: Proceed[bool], grammar: XgrammarGrammar, tokens: list[int]) -> bool:
    if grammar._is_terminated:
        return not hasattr(grammar, REFUSES_MORE)
    before = grammar.num_processed_tokens
    accepted = proceed(tokens=through_first_stop(grammar, tokens))
    if not accepted and grammar.num_processed_tokens > before:
        grammar.rollback(grammar.num_processed_tokens - before)
    return accepted


def validate_through_stop(
    proceed: Proceed[list[int]], grammar: XgrammarGrammar, tokens: list[int]
) -> list[int]:
    return [] if grammar._is_terminated else proceed(tokens=through_first_stop(grammar, tokens))


def fill_unless_finished(proceed: Proceed[None], grammar: XgrammarGrammar, bitmask: Any, idx: int) -> None:
    if grammar._is_terminated:
        bitmask[idx].fill_(_EVERY_TOKEN_ALLOWED)  # what vLLM's manager writes for a finished grammar
    else:
        proceed()


def reset_termination(_: None, grammar: XgrammarGrammar) -> None:
    grammar._is_terminated = grammar.matcher.is_terminated()
