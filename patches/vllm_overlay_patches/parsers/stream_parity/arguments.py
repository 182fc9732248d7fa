"""Judges and completes the JSON text of a call's arguments."""

import contextlib
import json
import re
from typing import Any

import pydantic_core

_STRING_OR_SPACE = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)("?)|\s+', re.DOTALL)
_LONGEST_ESCAPE = len(r"\ud83d\ude00")


def are_complete(arguments: str) -> bool:
    try:
        json.loads(arguments)
    except (ValueError, RecursionError):
        return False
    return True


def are_faithful(beginning: str, properties: dict[str, dict[str, Any]], model_text: str) -> bool:
    """Tells whether a streaming parser's arguments are likely to be the start of the complete parse's.

    They have to start a JSON object, the model must have written each of their strings in turn, and no value
    may be one that a complete parse could convert to or from a string.
    """
    position = 0
    try:
        values = pydantic_core.from_json(beginning, allow_partial="trailing-strings")
        if not (isinstance(values, dict) and _is_valid_so_far(beginning)):
            return False
        if any(_is_mistyped(value, properties.get(key)) for key, value in values.items()):
            return False
        for literal in filter(None, (match[1] for match in _STRING_OR_SPACE.finditer(beginning))):
            value = json.loads(f'"{literal}"')
            places = (model_text.find(each, position) for each in (literal, value, json.dumps(value)[1:-1]))
            if (position := next((place for place in places if place >= 0), -1)) < 0:
                return False
    except (ValueError, TypeError):
        return False
    return True


def remainder(sent: str, unsent: str, wanted: str) -> str | None:
    """Returns the text that completes `sent` into the value of `wanted`, or None if there is none.

    A streaming parser and the complete parse often spell the same value differently. `unsent` is how the
    streaming parser went on, which is needed if `sent` stops inside an escape sequence.
    """
    if wanted.startswith(sent):
        return wanted[len(sent) :]
    if _have_one_value(sent + unsent, wanted):
        return unsent
    for borrowed in (unsent[:length] for length in range(_LONGEST_ESCAPE)):
        with contextlib.suppress(ValueError):
            rest = borrowed + _respelled(wanted)[len(_respelled(sent + borrowed)) :]
            if _have_one_value(sent + rest, wanted):
                return rest
    return None


def _is_valid_so_far(beginning: str) -> bool:
    """A partial parse stops quietly at some mistakes, so it does not show this."""
    try:
        json.loads(beginning)
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated string") or len(beginning) - error.pos < len("false")
    return True


def _is_mistyped(value: object, schema: dict[str, Any] | None) -> bool:
    declared = (schema or {}).get("type")
    return isinstance(declared, str) and isinstance(value, str) != (declared == "string")


def _have_one_value(first: str, second: str) -> bool:
    if not (are_complete(first) and are_complete(second)):
        return False
    # Python takes True and 1 for equal, so the values are compared as text.
    return len({json.dumps(json.loads(text), sort_keys=True) for text in (first, second)}) == 1


def _respelled(text: str) -> str:
    """Removes the spaces between tokens and all needless escapes. The last string may be unfinished."""

    def respell(match: re.Match[str]) -> str:
        if match[1] is None:
            return ""
        return json.dumps(json.loads(f'"{match[1]}"'), ensure_ascii=False)[:-1] + match[2]

    return _STRING_OR_SPACE.sub(respell, text)
