"""In a string of limited length, xgrammar forbids only two of the control characters that JSON does."""

import importlib
from typing import Any

from vllm_overlay import Target
from vllm_overlay.target import Function

_LOOSE, _STRICT = r"[^\"\\\r\n]", r"[^\0-\x1f\"\\]"


def forbid_control_characters(target: Target) -> None:
    target.wrap("XgrammarBackend.compile_grammar", _strictly, ["self", "request_type", "grammar_spec"])


def _strictly(stock_compile: Function) -> Function:
    def compile_grammar(self: Any, request_type: Any, grammar_spec: str, *args: Any, **kwargs: Any) -> Any:
        grammar = stock_compile(self, request_type, grammar_spec, *args, **kwargs)
        if request_type.name != "JSON" or not ("maxLength" in grammar_spec or "minLength" in grammar_spec):
            return grammar
        rules = str(grammar.ctx.grammar)
        if _LOOSE not in rules:
            return grammar
        try:
            strict = self.compiler.compile_grammar(rules.replace(_LOOSE, _STRICT))
        except RuntimeError:  # this xgrammar cannot read back all that it prints
            return grammar
        matcher = importlib.import_module("xgrammar").GrammarMatcher
        grammar.ctx, grammar.matcher = (
            strict,
            matcher(strict, override_stop_tokens=grammar.matcher.stop_token_ids),
        )
        return grammar

    return compile_grammar
