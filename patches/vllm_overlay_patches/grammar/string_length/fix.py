"""In a string of limited length, xgrammar forbids only two of the control characters that JSON forbids."""

import contextlib
import copy
import functools
import hashlib
import importlib
import threading
from enum import Enum
from typing import Any

from cachetools import LRUCache

from vllm_overlay import Proceed, Target, attached
from vllm_overlay_patches.compat.grammars import Grammar
from vllm_overlay_patches.grammar.string_length import rules

_KEPT_CHARACTERS = 32 << 20


class _EditedRules:
    """Caches a backend's edited rules by schema, so that a repeated schema costs no more than on stock."""

    def __init__(self) -> None:
        self._kept = LRUCache[bytes, str](_KEPT_CHARACTERS, lambda text: 1000 + len(text))
        self._lock = threading.Lock()

    def of(self, spec: str, kind: str, /, *args: Any, **kwargs: Any) -> str:
        """Returns an empty string if the schema is to be compiled as it is."""
        key = hashlib.sha256(ascii((kind, spec)).encode()).digest()
        with self._lock:
            edited: str | None = self._kept.get(key)
        if edited is None:
            edited, convert = "", getattr(importlib.import_module("xgrammar").Grammar, f"from_{kind}")
            with contextlib.suppress(
                Exception
            ):  # it cannot read back all that it prints, or stock raises too
                edited = rules.without_control_characters(convert(*args, **kwargs)) or ""
            with self._lock, contextlib.suppress(ValueError):  # it is larger than the whole cache
                self._kept[key] = edited
        return edited


class _StrictCompiler:
    """Edits one schema's rules before they are compiled, which is the slow part and so happens once."""

    def __init__(self, compiler: Any, edited: _EditedRules, spec: str) -> None:
        self._compiler, self._edited, self._spec = compiler, edited, spec
        self.compile_json_schema = functools.partial(self._compile, "json_schema")
        self.compile_structural_tag = functools.partial(self._compile, "structural_tag")

    def _compile(self, kind: str, /, *args: Any, **kwargs: Any) -> Any:
        if edited := self._edited.of(self._spec, kind, *args, **kwargs):
            return self._compiler.compile_grammar(edited)
        return getattr(self._compiler, f"compile_{kind}")(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiler, name)


def forbid_control_characters(target: Target) -> None:
    target.around("XgrammarBackend.compile_grammar", _strictly)


def _strictly(proceed: Proceed[Grammar], backend: Any, request_type: Enum, grammar_spec: str) -> Grammar:
    has_lengths = "maxLength" in grammar_spec or "minLength" in grammar_spec
    if has_lengths and request_type.name in ("JSON", "STRUCTURAL_TAG"):
        edited = attached(backend, _EditedRules)
        backend = copy.copy(backend)  # other threads are compiling with the real one
        for name in vars(backend).keys() & {"compiler", "full_vocab_compiler"}:
            setattr(backend, name, _StrictCompiler(getattr(backend, name), edited, grammar_spec))
    return proceed(backend=backend)
