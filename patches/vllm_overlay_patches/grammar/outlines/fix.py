"""vLLM stops masking wherever an outlines guide could end, and takes its stop token for an error."""

from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.grammars import Grammar
from vllm_overlay_patches.compat.probes import grammar as probes
from vllm_overlay_patches.hook_points.grammar import Proxy


class EndsOnStop(Proxy):
    """Matches what `inner` does, and then the stop token."""

    def __init__(self, inner: Grammar, stop: int) -> None:
        self.inner, self._stop, self._stopped = inner, stop, False

    def accept_tokens(self, request_id: str, tokens: list[int], *args: Any, **kwargs: Any) -> bool:
        if self._stopped:
            return True
        text, stops = self._split(tokens)
        if stops and not self._could_end_after(text):
            return False
        if text and not self.inner.accept_tokens(request_id, text, *args, **kwargs):
            return False
        self._stopped = stops
        return True

    def validate_tokens(self, tokens: list[int], *args: Any, **kwargs: Any) -> list[int]:
        if self._stopped:
            return []
        text, stops = self._split(tokens)
        valid = self.inner.validate_tokens(text, *args, **kwargs)
        return [*text, self._stop] if stops and self._could_end_after(text) else valid

    def rollback(self, num_tokens: int, *args: Any, **kwargs: Any) -> None:
        if num_tokens > self._stopped:
            self.inner.rollback(num_tokens - self._stopped, *args, **kwargs)
        self._stopped = self._stopped and not num_tokens

    def is_terminated(self) -> bool:
        return self._stopped

    def reset(self, *args: Any, **kwargs: Any) -> None:
        self._stopped = False
        self.inner.reset(*args, **kwargs)

    def _split(self, tokens: list[int]) -> tuple[list[int], bool]:
        return (tokens[: tokens.index(self._stop)], True) if self._stop in tokens else (tokens, False)

    def _could_end_after(self, text: list[int]) -> bool:
        if text and not self.inner.accept_tokens("", text):
            return False
        finished = bool(self.guide.is_finished())
        if text:
            self.inner.rollback(len(text))
        return finished


def end_on_the_stop_token(target: Target) -> None:
    probes.outlines_lacks_the_stop_token.require(target)
    target.after("OutlinesBackend.compile_grammar", _ending_on_stop)


def _ending_on_stop(grammar: Grammar, backend: Any) -> EndsOnStop:
    return EndsOnStop(grammar, backend.tokenizer.eos_token_id)
