"""xgrammar allows any JSON value for an `allOf` of several schemas. Many can be written as one schema."""

from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]

_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment"}
_OF_THE_DOCUMENT = {"$schema", "$defs", "definitions"}


class _NotMergeable(Exception):
    pass


def _the_same(first: Any, second: Any) -> Any:
    if repr(first) != repr(second):  # `==` would take True for 1
        raise _NotMergeable
    return first


def _both_properties(first: Schema, second: Schema) -> Schema:
    shared = {name: {"allOf": [first[name], second[name]]} for name in first.keys() & second.keys()}
    return first | second | shared


def _common_type(first: Any, second: Any) -> Any:
    return (
        "integer"
        if (first, second) in (("integer", "number"), ("number", "integer"))
        else _the_same(first, second)
    )


# The meaning of each of these keywords does not depend on the keywords beside it. That is not so for
# `additionalProperties` or `prefixItems`, for example, so a schema that has one of those is left alone.
_COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("enum", "const", "pattern", "format", "multipleOf"), _the_same),
    **dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems"), max),
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems"), min),
    "type": _common_type,
    "items": lambda first, second: {"allOf": [first, second]},
    "properties": _both_properties,
    "required": lambda first, second: list(dict.fromkeys([*first, *second])),
}


def merged(schema: Schema, root: Schema) -> Schema | None:
    """One schema that allows the same values as `schema` and its `allOf`, or None if that cannot be written.

    Its subschemas are shared with the original, and may have an `allOf` of their own.
    """
    own = {key: value for key, value in schema.items() if key in _ANNOTATIONS | _OF_THE_DOCUMENT}
    result: Schema = {}
    try:
        for part in _parts({key: value for key, value in schema.items() if key not in own}, root):
            for keyword in part.keys() - _ANNOTATIONS:
                value = part[keyword]
                if keyword not in _COMBINE or (isinstance(value, bool) and keyword != "const"):
                    return None
                result[keyword] = _COMBINE[keyword](result[keyword], value) if keyword in result else value
        # xgrammar writes only the properties that are listed, so it could never satisfy this.
        if set(result.get("required", ())) - result.get("properties", {}).keys():
            return None
    except (_NotMergeable, AttributeError, KeyError, TypeError, RecursionError):
        return None
    return own | dict(sorted(result.items()))


def _parts(schema: Schema, root: Schema) -> list[Schema]:
    """Returns the schemas that must all hold, with references to the document's definitions resolved."""
    pending, parts, followed = [schema], [], set[str]()
    while pending:
        part = dict(pending.pop().items())
        pending += reversed(part.pop("allOf", ()))
        if (reference := part.pop("$ref", None)) is not None and reference not in followed:
            followed.add(reference)
            start, _, name = reference.rpartition("/")
            if start not in ("#/$defs", "#/definitions"):
                raise _NotMergeable
            pending.append(root[start.removeprefix("#/")][name])
        parts.append(part)
    return parts
