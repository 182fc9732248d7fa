"""Where a run of tokens finishes a grammar."""

from typing import Any


def stop_tokens(grammar: Any) -> frozenset[int]:
    stops: frozenset[int] | None = getattr(grammar, "_overlay_stop_tokens", None)
    if stops is None:
        stops = grammar._overlay_stop_tokens = frozenset(grammar.matcher.stop_token_ids)
    return stops


def through_first_stop(grammar: Any, tokens: list[int]) -> list[int]:
    """A matcher either refuses a stop token or finishes on it, so it never needs to see more."""
    stops = stop_tokens(grammar)
    if stops.isdisjoint(tokens):
        return tokens
    return tokens[: 1 + next(index for index, token in enumerate(tokens) if token in stops)]
