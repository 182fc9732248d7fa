"""Walks the parts of a JSON schema that are schemas themselves, and not property names or values."""

from collections.abc import Iterator
from typing import Any

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
_ONE_OR_A_LIST = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "propertyNames"),
    *(
        "additionalProperties",
        "unevaluatedProperties",
        "allOf",
        "anyOf",
        "oneOf",
        "not",
        "if",
        "then",
        "else",
    ),
)


def subschemas(schema: object) -> Iterator[dict[str, Any]]:
    """Yields the schema itself and every schema within it."""
    pending = [schema]
    while pending:
        if isinstance(part := pending.pop(), list):
            pending += part
        elif isinstance(part, dict):
            yield part
            pending += (part[each] for each in _ONE_OR_A_LIST if each in part)
            pending += (list(part[each].values()) for each in _BY_NAME if isinstance(part.get(each), dict))
