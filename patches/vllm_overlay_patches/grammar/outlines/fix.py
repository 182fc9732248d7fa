"""An outlines guide is *finished* wherever the text could end, and never takes the stop token itself.

vLLM takes the first for the end of masking, and the second for an error.
"""

import importlib
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.target import Function


class EndsOnStop:
    """Matches what `grammar` does, and then the stop token."""

    def __init__(self, grammar: Any, stop: int) -> None:
        self._grammar, self._stop = grammar, stop
        self._stopped = False

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        if self._stopped:
            return True
        text, stops = self._split(tokens)
        if stops and not self._could_end_after(text):
            return False
        if text and not self._grammar.accept_tokens(request_id, text):
            return False
        self._stopped = stops
        return True

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        if self._stopped:
            return []
        text, stops = self._split(tokens)
        valid: list[int] = self._grammar.validate_tokens(text)
        return [*text, self._stop] if stops and self._could_end_after(text) else valid

    def rollback(self, num_tokens: int) -> None:
        if num_tokens > self._stopped:
            self._grammar.rollback(num_tokens - self._stopped)
        self._stopped = self._stopped and not num_tokens

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        self._grammar.fill_bitmask(bitmask, batch_index)

    def is_terminated(self) -> bool:
        return self._stopped

    def reset(self) -> None:
        self._stopped = False
        self._grammar.reset()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_grammar"), name)

    def _split(self, tokens: list[int]) -> tuple[list[int], bool]:
        return (tokens[: tokens.index(self._stop)], True) if self._stop in tokens else (tokens, False)

    def _could_end_after(self, text: list[int]) -> bool:
        if text and not self._grammar.accept_tokens("", text):
            return False
        finished = bool(self._grammar.guide.is_finished())
        if text:
            self._grammar.rollback(len(text))
        return finished


def end_on_the_stop_token(target: Target) -> None:
    if "eos_token_id" in target.get("OutlinesGrammar.__dataclass_fields__"):
        raise NotNeeded("this release's outlines grammar knows its stop token")

    def ending_on_stop(stock_compile: Function) -> Function:
        def compile_grammar(self: Any, *args: Any, **kwargs: Any) -> Any:
            return EndsOnStop(stock_compile(self, *args, **kwargs), self.tokenizer.eos_token_id)

        return compile_grammar

    target.wrap("OutlinesBackend.compile_grammar", ending_on_stop, ["self", "request_type", "grammar_spec"])
    types = importlib.import_module("vllm.v1.structured_output.backend_types")
    types.StructuredOutputGrammar.register(EndsOnStop)  # the scheduler asserts the type
