"""The grammar of a request that goes on after its stop token, because of `ignore_eos` or `min_tokens`."""

from itertools import takewhile
from typing import Any

from vllm_overlay_patches.compat.grammars import XgrammarGrammar
from vllm_overlay_patches.grammar.termination.guards import stop_tokens, through_first_stop
from vllm_overlay_patches.hook_points.grammar import Proxy

_BITS_PER_WORD = 32


class StopPadded(Proxy):
    """Matches what `inner` does, then any number of stop tokens.

    It never reports that it has finished: vLLM would stop masking, and the model would
    write on after the valid text. Stop tokens decode to nothing, so the text stays valid.
    """

    inner: XgrammarGrammar

    def __init__(self, inner: XgrammarGrammar) -> None:
        self.inner, self._stops, self._padding = inner, stop_tokens(inner), 0

    def accept_tokens(self, request_id: str, tokens: list[int], *args: Any, **kwargs: Any) -> bool:
        text, padding = self._split(tokens)
        is_padding = self._stops.issuperset(padding)
        if not (is_padding and self.inner.accept_tokens(request_id, text, *args, **kwargs)):
            return False
        self._padding += len(padding)
        return True

    def validate_tokens(self, tokens: list[int], *args: Any, **kwargs: Any) -> list[int]:
        text, padding = self._split(tokens)
        valid = self.inner.validate_tokens(text, *args, **kwargs)
        if len(valid) < len(text):
            return valid
        return [*valid, *takewhile(self._stops.__contains__, padding)]

    def rollback(self, num_tokens: int, *args: Any, **kwargs: Any) -> None:
        unpadded = min(num_tokens, self._padding)
        self._padding -= unpadded
        if num_tokens > unpadded:
            self.inner.rollback(num_tokens - unpadded, *args, **kwargs)

    def fill_bitmask(self, bitmask: Any, batch_index: int, *args: Any, **kwargs: Any) -> None:
        if not self.inner.is_terminated():
            self.inner.fill_bitmask(bitmask, batch_index, *args, **kwargs)
            return
        words = bitmask[batch_index].zero_().numpy().view("uint32")
        for token in self._stops:
            words[token // _BITS_PER_WORD] |= 1 << token % _BITS_PER_WORD

    def is_terminated(self) -> bool:
        return False

    def reset(self, *args: Any, **kwargs: Any) -> None:
        self._padding = 0
        self.inner.reset(*args, **kwargs)

    def _split(self, tokens: list[int]) -> tuple[list[int], list[int]]:
        text = [] if self.inner.is_terminated() else through_first_stop(self.inner, tokens)
        return text, tokens[len(text) :]
