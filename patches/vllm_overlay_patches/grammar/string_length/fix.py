"""In a string of limited length, xgrammar forbids only two of the control characters that JSON does."""

import copy
import importlib
from typing import Any

from vllm_overlay import Target
from vllm_overlay.target import Function

_LOOSE, _STRICT = r"[^\"\\\r\n]", r"[^\0-\x1f\"\\]"


class _StrictCompiler:
    """Mends a schema's rules before they are compiled, which is the slow part and so happens once."""

    def __init__(self, compiler: Any) -> None:
        self._compiler = compiler

    def compile_json_schema(self, *args: Any, **kwargs: Any) -> Any:
        grammar = importlib.import_module("xgrammar").Grammar
        try:
            rules = str(grammar.from_json_schema(*args, **kwargs))
            if _LOOSE in rules:
                return self._compiler.compile_grammar(rules.replace(_LOOSE, _STRICT))
        except (RuntimeError, TypeError):  # it cannot read back all that it prints, or stock raises too
            pass
        return self._compiler.compile_json_schema(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiler, name)


def forbid_control_characters(target: Target) -> None:
    target.wrap("XgrammarBackend.compile_grammar", _strictly, ["self", "request_type", "grammar_spec"])


def _strictly(stock_compile: Function) -> Function:
    def compile_grammar(self: Any, request_type: Any, grammar_spec: str, *args: Any, **kwargs: Any) -> Any:
        if request_type.name == "JSON" and ("maxLength" in grammar_spec or "minLength" in grammar_spec):
            self = copy.copy(self)  # other threads are compiling with the real one
            self.compiler = _StrictCompiler(self.compiler)
        return stock_compile(self, request_type, grammar_spec, *args, **kwargs)

    return compile_grammar
