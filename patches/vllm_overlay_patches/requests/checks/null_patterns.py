"""Older xgrammar cuts a pattern short at a null character, and segfaults if that leaves nothing."""

import contextlib
import importlib.metadata
import json
import re
from typing import Any

from vllm_overlay import NotNeeded, Target
from vllm_overlay.target import Function

_VALIDATE = "validate_xgrammar_grammar"
_CHECKS_FOR_ITSELF = [0, 2, 7]


def keep_from_xgrammar(target: Target) -> None:
    if not target.has(_VALIDATE):
        raise NotNeeded("this release validates grammars elsewhere")
    target.wrap(_VALIDATE, _checked_first)


def _checked_first(stock_validate: Function) -> Function:
    def validate_xgrammar_grammar(sampling_params: Any, *args: Any, **kwargs: Any) -> Any:
        if _has_null_pattern(sampling_params.structured_outputs) and _xgrammar() < _CHECKS_FOR_ITSELF:
            # On this error the backend `auto` turns to guidance.
            raise ValueError("structured_outputs has a pattern with a null character, which xgrammar lacks.")
        return stock_validate(sampling_params, *args, **kwargs)

    return validate_xgrammar_grammar


def _has_null_pattern(constraint: Any) -> bool:
    patterns = [getattr(constraint, "regex", None)]

    def collect(node: dict[str, Any]) -> dict[str, Any]:
        patterns.append(node.get("pattern"))
        if isinstance(by_pattern := node.get("patternProperties"), dict):
            patterns.extend(by_pattern)
        return node

    for document in (getattr(constraint, name, None) for name in ("json", "structural_tag")):
        with contextlib.suppress(ValueError, TypeError, RecursionError):  # vLLM reports these
            text = document if isinstance(document, str) else json.dumps(document)
            if r"\u0000" in text:
                json.loads(text, object_hook=collect)
    return any(isinstance(pattern, str) and "\0" in pattern for pattern in patterns)


def _xgrammar() -> list[int]:
    return [int(part) for part in re.findall(r"\d+", importlib.metadata.version("xgrammar"))[:3]]
