"""Finds a program's own lines in whatever a log collector has made of them.

There is one rule, and no list of tools. Most of vLLM's lines begin in a way that nothing else does. Wherever
those are found, in a quoted string, in a column or after a prefix, the log's other lines are looked for too.
"""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vllm_overlay.logs import patterns

CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
PROCESS = r"\((?=[^()]{0,200}\bpid=\d)[^()]{0,300}\) |\[rank\d+\]: ?"
LOGGER = rf"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL) [\d-]+ {CLOCK} \[[^\]]{{0,300}}\] ?"
OWN_START = re.compile(rf"{PROCESS}|{LOGGER}|(?:Exception Group )?Traceback \(most recent call last\)")

_CLIENTS_TEXT = re.compile(patterns.A_CLIENTS_TEXT)
_STRING = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)"?')
_NAME_OF_A_FIELD = re.compile(r'([\w.@-]+)"?\s*[:=]\s*$')
_BEFORE_A_JSON_VALUE = re.compile(r'(?:"\s*:|=|\[\s*(?:"[^"]*"\s*,|\d+\s*,)?|^)\s*$')
# A JSON logger writes none of vLLM's prefixes, so there is nothing to learn these from.
_FIELDS_OF_JSON_LOGGERS = {"log", "message", "MESSAGE", "msg", "exc_info", "exception"}
_DELIMITERS = ",;\t"
_LONGEST_PREFIX, _MOST_SHAPES = 2000, 32
_NAMES_A_SOURCE = re.compile(r"(?!(?i:std(?:out|err)|info|warn(?:ing)?|error|debug|default)\b).*[A-Za-z]{4}")


class Entry(NamedTuple):
    number: int
    """The line of the file on which it stands."""
    source: str
    """What the collector says of where it came from, such as a pod's name."""
    text: str


def unwrapped(entries: Sequence[Entry]) -> list[Entry]:
    """Returns the lines as the program wrote them. One line of the file may hold several."""
    entries = _without_prefixes(list(_out_of_strings(list(_out_of_columns(entries)))))
    sources = {entry.source for entry in entries}
    if len(sources) > max(2, len(entries) // 3):  # they hold an id of each line
        return [entry._replace(source="") for entry in entries]
    return entries


def _own_start(text: str) -> int | None:
    found = OWN_START.search(text, 0, _LONGEST_PREFIX)
    return found.start() if found and not _CLIENTS_TEXT.search(text, 0, found.start()) else None


def _prefixes(entries: Sequence[Entry]) -> list[str]:
    return [entry.text[:start] for entry in entries if (start := _own_start(entry.text)) is not None]


def _source_in(wrapping: str) -> str:
    """Leaves out times, numbers and levels, which differ between the lines of one program."""
    return "".join(f"{word} " for word in re.split(r"[\s,;]+", wrapping) if _NAMES_A_SOURCE.match(word))


def _out_of_columns(entries: Sequence[Entry]) -> Iterator[Entry]:
    prefixes = _prefixes(entries)
    places = Counter(filter(None, map(_column_after, prefixes))).most_common(1)
    if not places or places[0][1] * 2 <= len(prefixes):
        yield from entries
        return
    (delimiter, column), _ = places[0]
    for entry in entries:
        cells = _cells(entry.text, delimiter)
        is_a_row = len(cells) > column and _own_start(entry.text) != 0 and not entry.text.startswith(" ")
        yield Entry(entry.number, _source_in(" ".join(cells[:column])), cells[column]) if is_a_row else entry


def _column_after(prefix: str) -> tuple[str, int] | None:
    before = prefix.removesuffix('"')
    if not before or before[-1] not in _DELIMITERS or before.lstrip().startswith(("{", "[")):
        return None
    return before[-1], len(_cells(before, before[-1])) - 1


def _cells(row: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([row], delimiter=delimiter), [])
    except csv.Error:  # a cell of over 128 kB
        return []


def _out_of_strings(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Finds the lines in JSON and logfmt strings, at any depth and however the file is laid out."""
    strings = [list(_strings_in(entry.text)) for entry in entries]
    fields = {name for each in strings for name, value in each if _own_start(value) is not None}
    for entry, found in zip(entries, strings, strict=True):
        start = _own_start(entry.text)
        is_a_record = entry.text.lstrip().startswith(("{", "[{"))
        wanted = fields | _FIELDS_OF_JSON_LOGGERS if is_a_record else fields
        messages = [value for name, value in found if name in wanted and not value.isdigit()]
        if is_a_record and not fields:
            messages = messages or [value for _, value in found]
        if messages or (found and fields and start is None and entry.text.lstrip().startswith(('"', "{"))):
            yield from (entry._replace(text=line) for each in messages for line in lines_of(each))
        else:
            yield entry


def _strings_in(text: str) -> Iterator[tuple[str, str]]:
    """Returns each value with its field's name, or None if the line is already the program's own."""
    if (quote := text.find('"')) < 0 or OWN_START.search(text, 0, quote):
        return
    for found in _STRING.finditer(text, quote):
        before = text[max(0, found.start() - 80) : found.start()]
        if _BEFORE_A_JSON_VALUE.search(before) and not text.startswith(":", found.end()):
            name = _NAME_OF_A_FIELD.search(before)
            yield name[1] if name else "", _decoded(found[1])


def _decoded(escaped: str) -> str:
    try:
        return str(json.loads(f'"{escaped}"', strict=False))
    except ValueError:  # it is cut off, or has an escape of another language's
        return escaped.replace("\\n", "\n").replace('\\"', '"')


def lines_of(message: str) -> list[str]:
    return re.split(r"\r\n|[\r\n]", message.rstrip("\r\n"))


def _without_prefixes(entries: list[Entry]) -> list[Entry]:
    prefixes = _prefixes(entries)
    if prefixes.count("") * 2 >= len(prefixes):
        return entries
    shapes = Counter(map(_shape_of, filter(None, prefixes))).most_common(_MOST_SHAPES)
    learned = re.compile("|".join(sorted((shape for shape, _ in shapes), key=len, reverse=True)))
    stripped = []
    for entry in entries:
        if (start := _own_start(entry.text)) is None:
            start = found.end() if (found := learned.match(entry.text)) else 0
        stripped.append(
            Entry(entry.number, entry.source + _source_in(entry.text[:start]), entry.text[start:])
        )
    return stripped


def _shape_of(prefix: str) -> str:
    """Returns a regex for prefixes with the same punctuation. The last gap must be exact."""
    head = prefix.rstrip(" ")
    parts = re.findall(r"\w[\w.-]*| +|.", head)
    pattern = (
        r"\w[\w.-]*" if re.match(r"\w", each) else " +" if each[0] == " " else re.escape(each)
        for each in parts
    )
    return "".join(pattern) + f"(?:{prefix[len(head) :]}|$)"
