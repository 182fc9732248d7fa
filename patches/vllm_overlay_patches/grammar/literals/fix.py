"""vLLM reads a client's literal text as grammar syntax, and a literal JSON object as a schema."""

import json
import re
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import grammar as probes
from vllm_overlay_patches.compat.schemas import subschemas

_CONTROL = re.compile(r"[\x00-\x1f]")


def escape_choices(target: Target) -> None:
    probes.leaves_choices_unescaped.require(target)
    target.after(
        "choice_as_grammar", lambda rule: _CONTROL.sub(lambda found: rf"\u{ord(found[0]):04x}", rule)
    )


def keep_values(target: Target) -> None:
    probes.takes_literals_for_schemas.require(target)
    target.after("process_for_additional_properties", _restore_values)


def _restore_values(closed: Any, guide_json: Any, /) -> None:
    given = json.loads(guide_json) if isinstance(guide_json, str) else guide_json
    # Pairs stay in step, since what vLLM adds is no schema object.
    for original, changed in zip(subschemas(given), subschemas(closed), strict=True):
        changed.update({keyword: original[keyword] for keyword in ("const", "enum") if keyword in original})
        if (
            isinstance(names := changed.get("properties"), dict)
            and "additionalProperties" not in original["properties"]
        ):
            names.pop("additionalProperties", None)  # added because a property is called "properties"
