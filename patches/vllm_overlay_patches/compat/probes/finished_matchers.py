"""Finds out how a release's XgrammarGrammar misbehaves, by driving it over a toy matcher.

The repairs landed upstream one at a time, and vendors backport them, so versions cannot tell.
"""

from dataclasses import astuple, dataclass
from typing import Any

from vllm_overlay import Target, Unrecognised

_WORD, _STOP, _FORBIDDEN = 1, 2, 3


@dataclass(frozen=True)
class Flaws:
    accepts_past_stop: bool
    validates_past_stop: bool
    refuses_once_finished: bool
    keeps_partial_progress: bool
    stays_finished_after_reset: bool

    def __bool__(self) -> bool:
        return any(astuple(self))


class _ToyMatcher:
    """Matches any number of _WORD, then _STOP."""

    stop_token_ids = (_STOP,)

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.fed_when_finished = False

    def accept_token(self, token: int) -> bool:
        self.fed_when_finished |= self.is_terminated()
        if self.is_terminated() or token == _FORBIDDEN:
            return False
        self.tokens.append(token)
        return True

    def is_terminated(self) -> bool:
        return _STOP in self.tokens

    def rollback(self, count: int) -> None:
        del self.tokens[len(self.tokens) - count :]

    def reset(self) -> None:
        self.tokens.clear()


def find_flaws(target: Target) -> Flaws:
    grammar_class, logger = target.get("XgrammarGrammar"), target.get("logger")

    def after_accepting(*tokens: int) -> Any:
        grammar = grammar_class(vocab_size=_FORBIDDEN + 1, matcher=_ToyMatcher(), ctx=None)
        grammar.accept_tokens("overlay", list(tokens))
        return grammar

    was_disabled, logger.disabled = logger.disabled, True  # vLLM logs each refused token as an error
    try:
        validated, restarted = after_accepting(), after_accepting(_STOP)
        validated.validate_tokens([_STOP, _WORD])
        restarted.reset()
        return Flaws(
            accepts_past_stop=after_accepting(_STOP, _WORD).matcher.fed_when_finished,
            validates_past_stop=validated.matcher.fed_when_finished,
            refuses_once_finished=not after_accepting(_STOP).accept_tokens("overlay", [_WORD]),
            keeps_partial_progress=bool(after_accepting(_WORD, _FORBIDDEN).matcher.tokens),
            stays_finished_after_reset=restarted.is_terminated(),
        )
    except (AttributeError, TypeError) as error:
        raise Unrecognised(f"XgrammarGrammar does not work as expected: {error}") from error
    finally:
        logger.disabled = was_disabled
