"""Judges and completes the JSON text of a call's arguments."""

import contextlib
import json
import re

import pydantic_core

_STRING_OR_SPACE = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)("?)|\s+', re.DOTALL)
_LONGEST_ESCAPE = len(r"\ud83d\ude00")


def are_complete(arguments: str) -> bool:
    try:
        json.loads(arguments)
    except (ValueError, RecursionError):
        return False
    return True


def can_be_completed(beginning: str) -> bool:
    """Tells whether some JSON object starts with this text."""
    try:
        return not beginning.strip() or isinstance(pydantic_core.from_json(beginning, allow_partial=True), dict)
    except (ValueError, TypeError):
        return False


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
