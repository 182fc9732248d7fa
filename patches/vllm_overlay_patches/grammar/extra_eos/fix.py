"""xgrammar knows the tokenizer's stop token. Any other is text to it, and so may stand inside a string."""

import importlib
import inspect
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.target import Function


def teach_matcher_every_stop(target: Target) -> None:
    if "stop_token_ids" in inspect.signature(target.get("XgrammarBackend.compile_grammar")).parameters:
        raise NotNeeded("this release tells xgrammar a request's stop tokens")
    target.wrap("StructuredOutputManager._create_grammar", _with_every_stop, ["self", "request"])


def _with_every_stop(stock_create: Function) -> Function:
    def _create_grammar(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        grammar = stock_create(self, request, *args, **kwargs)
        inner: Any = getattr(grammar, "_grammar", grammar)  # another patch may have wrapped it
        if not hasattr(inner, "ctx"):  # other backends never allow a special token
            return grammar
        known = set(inner.matcher.stop_token_ids)
        further = set(request.sampling_params.stop_token_ids or ()) & _end_tokens(self) - known
        # A grammar can spell such a token out, as a tool call's closing tag may.
        spec = request.structured_output_request.structured_output_key[1]
        further = {token for token in further if self.tokenizer.decode([token]) not in spec}
        if further:
            xgrammar = importlib.import_module("xgrammar")
            inner.matcher = xgrammar.GrammarMatcher(inner.ctx, override_stop_tokens=sorted(known | further))
        return grammar

    return _create_grammar


def _end_tokens(manager: Any) -> set[int]:
    """A stop token that is ordinary text is the client's wish to stop at that text, and is left alone."""
    tokens: set[int] | None = vars(manager).get("_overlay_end_tokens")
    if tokens is None:
        added = getattr(manager.tokenizer, "added_tokens_decoder", {})
        tokens = {*manager.tokenizer.all_special_ids, *added}
        size = manager.vllm_config.model_config.get_vocab_size()
        tokens = manager._overlay_end_tokens = {token for token in tokens if token < size}
    return tokens
