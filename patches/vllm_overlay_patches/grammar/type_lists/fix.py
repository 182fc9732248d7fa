"""vLLM compares `type` with a string, so a list of types hides keywords that xgrammar silently ignores."""

import importlib
import json
from collections.abc import Callable
from functools import partial

from vllm_overlay import Target
from vllm_overlay_patches.compat.front_end import Params
from vllm_overlay_patches.compat.probes import grammar as probes
from vllm_overlay_patches.compat.schemas import subschemas
from vllm_overlay_patches.hook_points import admission
from vllm_overlay_patches.hook_points.grammar import XGRAMMAR_CHECK


def check_each_type(target: Target) -> None:
    is_unsupported = target.get("has_xgrammar_unsupported_json_features")
    probes.misses_type_lists.require(target)
    XGRAMMAR_CHECK.after(target, partial(_prefer_guidance, is_unsupported))


def _prefer_guidance(is_unsupported: Callable[[object], bool], _: None, params: Params, /) -> None:
    """Refuses the schema for xgrammar only if guidance can take over, since stock would serve it."""
    constraint = params.structured_outputs
    # Parameters that are used again still name the backend that `auto` chose for them.
    if getattr(constraint, "_backend", None) not in ("auto", "guidance") or not constraint.json:
        return
    schema = json.loads(constraint.json) if isinstance(constraint.json, str) else constraint.json
    listed = (part for part in subschemas(schema) if isinstance(part.get("type"), list))
    # Nested schemas are left out here, since each is visited separately.
    singles = (
        {key: None if isinstance(value, dict | list) else value for key, value in part.items()}
        | {"type": kind}
        for part in listed
        for kind in part["type"]
    )
    if any(map(is_unsupported, singles)) and _guidance_takes(params, schema):
        complaint = "has a constraint that xgrammar would not enforce"
        admission.rule_out_the_backend("grammar-type-lists", params, complaint)


def _guidance_takes(params: Params, schema: object) -> bool:
    guidance = importlib.import_module("vllm.v1.structured_output.backend_guidance")
    try:
        guidance.validate_guidance_grammar(params, tokenizer=None)
    except Exception:
        return False
    return not guidance.has_guidance_unsupported_json_features(schema)
