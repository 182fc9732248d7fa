"""Writes a constraint in another way, with the same meaning, where xgrammar would ignore or misread it."""

import contextlib
import json
from typing import Any

from vllm_overlay import Proceed, Target
from vllm_overlay_patches.compat.front_end import Params
from vllm_overlay_patches.compat.schemas import subschemas
from vllm_overlay_patches.grammar.constraints import all_of, escapes, tags
from vllm_overlay_patches.hook_points.grammar import XGRAMMAR_CHECK

_MOST_MERGES = 1000  # definitions that refer to each other can be merged for ever
_SIGNS_OF_WORK = ('"allOf"', r"\\x", r"\\u00")


def rewrite_for_xgrammar(target: Target) -> None:
    XGRAMMAR_CHECK.around(target, _rewrite_if_accepted)


def _rewrite_if_accepted(proceed: Proceed[None], params: Params, /) -> None:
    """vLLM checks the client's constraint first, so refusals and the choice of backend are as on stock."""
    proceed()
    constraint = params.structured_outputs
    for field in ("regex", "json", "structural_tag"):
        if not (original := getattr(constraint, field, None)):
            continue
        try:
            if (rewritten := _rewritten(field, original)) is not None:
                setattr(constraint, field, rewritten)
                proceed()
        except Exception:  # the request is served with the original, and its answer is validated
            setattr(constraint, field, original)


def _rewritten(field: str, original: Any) -> str | None:
    if field == "regex":
        pattern = escapes.unambiguous(original)
        return pattern if pattern != original else None
    text = original if isinstance(original, str) else json.dumps(original)
    if not any(sign in text for sign in _SIGNS_OF_WORK):
        return None
    document = json.loads(text)
    before = json.dumps(document)
    for schema in [document] if field == "json" else [each.schema for each in tags.slots_in(document)]:
        rewrite_schema(schema)
    after = json.dumps(document)
    return after if after != before else None


def rewrite_schema(root: Any) -> None:
    """Rewrites the schema in place."""
    merges = 0
    for schema in subschemas(root):  # which goes on into a schema only after it has been changed here
        if (
            merges < _MOST_MERGES
            and len(schema.get("allOf", ())) > 1
            and (one := all_of.merged(schema, root))
        ):
            merges += 1
            one = json.loads(json.dumps(one))  # a copy, since a definition may be merged into itself
            schema.clear()
            schema.update(one)
        with contextlib.suppress(KeyError):
            schema["pattern"] = escapes.unambiguous(schema["pattern"])
        if by_pattern := schema.get("patternProperties"):
            schema["patternProperties"] = {escapes.unambiguous(key): by_pattern[key] for key in by_pattern}
