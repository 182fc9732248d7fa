"""Edits the rules that xgrammar makes of a schema. They can only be compiled from their printed form."""

import importlib
import json
import re
from typing import Any

_LOOSE, _STRICT = r"[^\"\\\r\n]", r"[^\0-\x1f\"\\]"
# The same two classes as xgrammar stores them: the kind, a flag for negation, and ranges of code points.
_STORED_LOOSE, _STORED_STRICT = (1, 1, 34, 34, 92, 92, 13, 13, 10, 10), (1, 1, 0, 31, 34, 34, 92, 92)
_KINDS_THAT_HOLD_NO_TEXT = range(3, 9)  # the empty string, and those that refer to other expressions
_ESCAPE = re.compile(r"\\x([0-9a-fA-F]{2})|\\.")


def without_control_characters(grammar: Any) -> str | None:
    """The grammar's rules, with control characters taken out of its strings of limited length.

    None if it has no such string, or if xgrammar would read the edited text as another grammar.
    """
    printed = str(grammar)
    if _LOOSE not in printed:
        return None
    # xgrammar prints "°C" as `\xb0C`, which it would read as U+0B0C. `\u` takes exactly four digits.
    edited = _ESCAPE.sub(
        lambda found: rf"\u00{found[1]}" if found[1] else found[0], printed.replace(_LOOSE, _STRICT)
    )
    # Other things do not survive printing either, such as the class `[\^a]`, so the result is checked.
    wanted = _terminals(grammar) - {_STORED_LOOSE} | {_STORED_STRICT}
    reread = importlib.import_module("xgrammar").Grammar.from_ebnf(edited)
    return edited if _terminals(reread) == wanted else None


def _terminals(grammar: Any) -> set[tuple[int, ...]]:
    """Each expression is stored as its kind, its length and its contents."""
    # The shorter of the two lists is an index. Some versions of xgrammar have their names swapped.
    lists = (each for name, each in json.loads(grammar.serialize_json()).items() if "grammar_expr" in name)
    stored, terminals, at = max(lists, key=len), set(), 0
    while at < len(stored):
        kind, end = stored[at], at + 2 + stored[at + 1]
        if kind not in _KINDS_THAT_HOLD_NO_TEXT:
            # A byte is stored with or without a sign, by the way it came.
            terminals.add((kind, *(each + 256 if each < 0 else each for each in stored[at + 2 : end])))
        at = end
    return terminals
