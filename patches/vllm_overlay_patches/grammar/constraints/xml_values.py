"""XML does not tell the number 7 from the string "7", nor a string from the line breaks around it.

So an element's value is the first reading that its own schema allows, as a tool parser would have it.
"""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from vllm_overlay_patches.grammar.constraints import validation

# Under these, the schema of an element cannot be told from its name.
_INDIRECT = {"patternProperties", "if", "dependentSchemas", "dependencies", "unevaluatedProperties"}


class Unreadable(Exception):
    """The text is not in the expected syntax, or that syntax is not known here."""


class Element(NamedTuple):
    name: str | None
    """This is None for a list item, in a syntax that does not name those."""
    content: "str | list[Element]"


def arguments_in(elements: list[Element], root: Any) -> object:
    return _first_allowed((_as_an_object(elements, way, root) for way in _ways(root, root)), root, root)


def _value_of(content: str | list[Element], schema: Any, root: Any) -> object:
    return _first_allowed(_readings(content, schema, root), schema, root)


def _first_allowed(readings: Iterator[object], schema: Any, root: Any) -> object:
    """If no reading is allowed it returns the first, and validation then says what is wrong with it."""
    first = next(readings)
    allowed = (
        each
        for each in itertools.chain([first], readings)
        if not validation.first_violation(each, schema, root)
    )
    return next(allowed, first)


def _readings(content: str | list[Element], schema: Any, root: Any) -> Iterator[object]:
    if isinstance(content, str):
        with contextlib.suppress(ValueError):
            yield json.loads(content, strict=False)
        yield from (content.removeprefix("\n").removesuffix("\n"), content, content.strip())
        yield from () if content.strip() else ([], {})
        return
    for way in _ways(schema, root):
        if all(each.name in ("item", None) for each in content):
            yield [_value_of(each.content, _of_an_item(at, way), root) for at, each in enumerate(content)]
        if all(each.name is not None for each in content):
            yield _as_an_object(content, way, root)


def _as_an_object(elements: list[Element], way: list[Any], root: Any) -> object:
    return {each.name: _value_of(each.content, _of_a_property(each.name, way), root) for each in elements}


def _of_a_property(name: str | None, way: list[Any]) -> Any:
    own = (each.get("properties", {}).get(name, each.get("additionalProperties", True)) for each in way)
    return {"allOf": list(own)}


def _of_an_item(index: int, way: list[Any]) -> Any:
    def own(schema: Any) -> Any:
        first, rest = schema.get("prefixItems", []), schema.get("items", True)
        if isinstance(rest, list):  # the older way to write a tuple
            first, rest = rest, schema.get("additionalItems", True)
        return first[index] if index < len(first) else rest

    return {"allOf": list(map(own, way))}


def _ways(schema: Any, root: Any) -> Iterator[list[Any]]:
    """Yields, for each choice among `anyOf` and `oneOf`, the schemas that a value then has to satisfy."""
    validation.seconds_left()
    if not isinstance(schema, dict):
        yield []
        return
    if not _INDIRECT.isdisjoint(schema):
        raise Unreadable
    parts = [[each] for each in schema.get("allOf", ())]
    parts += [schema[keyword] for keyword in ("anyOf", "oneOf") if schema.get(keyword)]
    if "$ref" in schema:
        parts.append([validation.referred_to(schema["$ref"], root)])
    choices = ([way for each in part for way in _ways(each, root)] for part in parts)
    for chosen in itertools.product(*choices):
        validation.seconds_left()
        yield [schema, *itertools.chain(*chosen)]
