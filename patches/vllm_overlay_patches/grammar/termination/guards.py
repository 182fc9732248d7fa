"""Wraps the methods of `XgrammarGrammar`, which run for every token and draft token of every request."""

from typing import Any

from vllm_overlay import Function, attached
from vllm_overlay_patches.compat.grammars import XgrammarGrammar

REFUSES_MORE = "_overlay_refuses_more"
"""This attribute marks a grammar for which a token after the stop token is an error."""
_EVERY_TOKEN_ALLOWED = -1


def stop_tokens(grammar: XgrammarGrammar) -> frozenset[int]:
    return attached(grammar, _ask_the_matcher, grammar)


def _ask_the_matcher(grammar: XgrammarGrammar) -> frozenset[int]:
    return frozenset(grammar.matcher.stop_token_ids)


def through_first_stop(grammar: XgrammarGrammar, tokens: list[int]) -> list[int]:
    """A matcher either refuses a stop token or finishes on it, so it never needs to see more."""
    if len(tokens) < 2 or (stops := stop_tokens(grammar)).isdisjoint(tokens):
        return tokens
    return tokens[: 1 + next(index for index, token in enumerate(tokens) if token in stops)]


def accepting_all_or_none(stock: Function) -> Function:
    def accept_tokens(
        self: XgrammarGrammar, request_id: str, tokens: list[int], *args: Any, **kw: Any
    ) -> Any:
        if self._is_terminated:
            return not hasattr(self, REFUSES_MORE)
        if len(tokens) < 2:  # vLLM handles a single token rightly
            return stock(self, request_id, tokens, *args, **kw)
        before = self.num_processed_tokens
        accepted = stock(self, request_id, through_first_stop(self, tokens), *args, **kw)
        if not accepted and self.num_processed_tokens > before:
            self.rollback(self.num_processed_tokens - before)
        return accepted

    return accept_tokens


def validating_through_the_stop(stock: Function) -> Function:
    def validate_tokens(self: XgrammarGrammar, tokens: list[int], *args: Any, **kwargs: Any) -> Any:
        return [] if self._is_terminated else stock(self, through_first_stop(self, tokens), *args, **kwargs)

    return validate_tokens


def filling_unless_finished(stock: Function) -> Function:
    def fill_bitmask(self: XgrammarGrammar, bitmask: Any, idx: int, *args: Any, **kwargs: Any) -> None:
        if self._is_terminated:
            bitmask[idx].fill_(_EVERY_TOKEN_ALLOWED)  # what vLLM's manager writes for a finished grammar
        else:
            stock(self, bitmask, idx, *args, **kwargs)

    return fill_bitmask


def reset_termination(_: None, grammar: XgrammarGrammar) -> None:
    grammar._is_terminated = grammar.matcher.is_terminated()
