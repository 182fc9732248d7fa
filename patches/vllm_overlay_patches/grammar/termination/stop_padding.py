"""The grammar of a request that goes on after its stop token, as `ignore_eos` makes it."""

from itertools import takewhile
from typing import Any

from vllm_overlay_patches.grammar.termination.stop_tokens import stop_tokens, through_first_stop

_BITS_PER_WORD = 32


class StopPadded:
    """Matches what `grammar` does, then any number of stop tokens.

    It never reports that it has finished: vLLM would stop masking, and the model would
    write on after the valid text. Stop tokens decode to nothing, so the text stays valid.
    """

    def __init__(self, grammar: Any) -> None:
        self._grammar = grammar
        self._stops = stop_tokens(grammar)
        self._padding = 0

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        text, padding = self._split(tokens)
        if not self._stops.issuperset(padding) or not self._grammar.accept_tokens(request_id, text):
            return False
        self._padding += len(padding)
        return True

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        text, padding = self._split(tokens)
        valid: list[int] = self._grammar.validate_tokens(text)
        if len(valid) < len(text):
            return valid
        return [*valid, *takewhile(self._stops.__contains__, padding)]

    def rollback(self, num_tokens: int) -> None:
        unpadded = min(num_tokens, self._padding)
        self._padding -= unpadded
        if num_tokens > unpadded:
            self._grammar.rollback(num_tokens - unpadded)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        if not self._grammar.is_terminated():
            self._grammar.fill_bitmask(bitmask, batch_index)
            return
        words = bitmask[batch_index].zero_().numpy().view("uint32")
        for token in self._stops:
            words[token // _BITS_PER_WORD] |= 1 << token % _BITS_PER_WORD

    def is_terminated(self) -> bool:
        return False

    def reset(self) -> None:
        self._padding = 0
        self._grammar.reset()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_grammar"), name)

    def _split(self, tokens: list[int]) -> tuple[list[int], list[int]]:
        text = [] if self._grammar.is_terminated() else through_first_stop(self._grammar, tokens)
        return text, tokens[len(text) :]
