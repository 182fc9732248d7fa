"""Older xgrammar cuts a pattern short at a null character, and segfaults if that leaves nothing."""

import contextlib
import functools
import importlib
import json
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.front_end import Params
from vllm_overlay_patches.hook_points import admission
from vllm_overlay_patches.hook_points.grammar import XGRAMMAR_CHECK


def keep_from_xgrammar(target: Target) -> None:
    target.find(*XGRAMMAR_CHECK.paths)
    XGRAMMAR_CHECK.before(target, _refuse_null_patterns)


def _refuse_null_patterns(params: Params, /) -> None:
    if _has_null_pattern(params.structured_outputs) and _xgrammar_cuts_short():
        complaint = "has a pattern with a null character, which this xgrammar cannot read; remove it"
        admission.rule_out_the_backend("request-checks", params, complaint)


def _has_null_pattern(constraint: object) -> bool:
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


@functools.cache
def _xgrammar_cuts_short() -> bool:
    """This is tested only once a request needs it, since vLLM imports xgrammar late."""
    from_regex = importlib.import_module("xgrammar").Grammar.from_regex
    try:
        return str(from_regex("a\0b")) == str(from_regex("a"))
    except RuntimeError:  # it refuses the pattern itself
        return False
