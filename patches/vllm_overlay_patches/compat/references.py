"""Brings out the types of a tool's arguments, which a `$ref` or an optional value's `anyOf` hides.

The schemas within an argument stay as they are.
"""

from typing import Any
from urllib.parse import unquote

_MOST_REFERENCES = 32
"""For one argument. References may form a cycle, or fan out."""
_ALTERNATIVES = ("anyOf", "oneOf")


def with_typed_properties(parameters: dict[str, Any]) -> dict[str, Any]:
    root: dict[str, Any] = _Follower(parameters).follow(parameters)  # a recursive model is itself a reference
    if not isinstance(properties := root.get("properties"), dict):
        return parameters
    return root | {
        "properties": {key: _Follower(parameters).follow(each) for key, each in properties.items()}
    }


class _Follower:
    def __init__(self, document: dict[str, Any]) -> None:
        self._document, self._references_left = document, _MOST_REFERENCES

    def follow(self, schema: Any) -> Any:
        match schema:
            # Pydantic 1 wraps a reference in `allOf` if the field has a description.
            case {"$ref": str(pointer), **rest} | {"allOf": [{"$ref": str(pointer)}], **rest}:
                target = self._look_up(pointer)
                return self.follow(target | rest) if isinstance(target, dict) else schema
            case dict():
                lists = {key: schema[key] for key in _ALTERNATIVES if isinstance(schema.get(key), list)}
                return _typed(schema | {key: list(map(self.follow, each)) for key, each in lists.items()})
        return schema

    def _look_up(self, pointer: str) -> object:
        self._references_left -= 1
        start, *path = unquote(pointer).split("/")
        found: Any = self._document if start == "#" and self._references_left >= 0 else None
        for part in (each.replace("~1", "/").replace("~0", "~") for each in path):
            if isinstance(found, list):
                found = {str(index): each for index, each in enumerate(found)}
            found = found.get(part) if isinstance(found, dict) else None
        return found


def _typed(schema: dict[str, Any]) -> dict[str, Any]:
    """An optional string keeps its form, since a parser might take the word `null` for its text."""
    for key in _ALTERNATIVES:
        match schema.get(key):
            case [{"type": str(kind)}, {"type": "null"}] | [{"type": "null"}, {"type": str(kind)}]:
                return schema if kind == "string" else {"type": kind} | schema
    return schema
