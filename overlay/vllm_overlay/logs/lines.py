"""Strips what terminals, containers and loggers put around a program's own lines."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from vllm_overlay.logs import exports
from vllm_overlay.logs.exports import Entry

# An escape character as it is, and as JSON, syslog, repr and `cat -v` spell it.
_ESCAPES = (b"\x1b[", b"\\u001b[", b"\\u001B[", b"#033[", b"\\x1b[", b"\\033[", b"^[[")
_COLOUR_CODES = {escape: re.compile(re.escape(escape) + rb"[0-9;?]*[A-Za-z]") for escape in _ESCAPES}
# How `journalctl -o json` writes a message that has colour codes.
_BYTE_LIST = re.compile(rb'"MESSAGE" ?: ?\[([\d, ]*)\]')
_UNCHECKED_BYTE_LIST = re.compile(rb'"MESSAGE" ?: ?\[([^\]]*)')  # three times as fast
_STAMP = re.compile(rf"\S*\d[T ]{exports.CLOCK}|\w{{3}} [ \d]\d {exports.CLOCK}")
# The process, vLLM's logger, and the margin of an exception group.
_OWN_PREFIXES = re.compile(rf"(?P<process>(?:{exports.PROCESS})*)(?P<logger>{exports.LOGGER})?(?: +[|+] )?")


@dataclass(frozen=True)
class Line:
    writer: str
    """This tells the line's process from others that write to the same log."""
    text: str
    is_error: bool
    is_logged: bool = False
    """The line went through vLLM's logger, at any level."""
    time: str = ""
    """The month, the day and the time of day, as that logger writes them."""


@dataclass(frozen=True)
class Quote:
    line: int
    text: str


def as_in_the_file(quote: Quote | None) -> Quote | None:
    """The lines of a log that is saved newest first have negative numbers while it is read."""
    return quote and Quote(abs(quote.line), quote.text)


def has_prefix(text: str) -> bool:
    return bool(exports.OWN_START.search(text) or _STAMP.match(text))


def without_colour(data: bytes) -> bytes:
    if data.rfind(b'"MESSAGE"') >= 0:
        data = _BYTE_LIST.sub(_as_string, data)
    for escape, pattern in _COLOUR_CODES.items():
        if escape[:1] in data and data.rfind(escape) >= 0:
            data = pattern.sub(b"", data)
    return data


def spelt_out(data: bytes) -> bytes:
    """Returns all of the text, with journald's byte lists decoded together and so out of order."""
    if data.rfind(b'"MESSAGE"') < 0:
        return data
    parts = _UNCHECKED_BYTE_LIST.split(data)
    words = b",10,".join(filter(None, parts[1::2])).split(b",32,")  # most of them are repeats
    if (decoded := _decoded(set(words))) is None:
        return without_colour(data)
    return b"\n".join([*parts[::2], b" ".join(map(decoded.__getitem__, words))])


def _as_string(byte_list: re.Match[bytes]) -> bytes:
    numbers = byte_list[1]
    if (decoded := _decoded([numbers])) is None:
        return byte_list[0]
    return b'"MESSAGE":' + json.dumps(decoded[numbers].decode(errors="replace")).encode()


def _decoded(byte_lists: Collection[bytes]) -> dict[bytes, bytes] | None:
    try:
        return dict(zip(byte_lists, map(bytes, json.loads(b"[[%b]]" % b"],[".join(byte_lists))), strict=True))
    except (ValueError, TypeError, RecursionError):  # cut off, or a list of something else
        return None


def unwrap(physical_lines: Iterable[tuple[int, bytes]]) -> list[tuple[int, Line]]:
    """Yields a program's lines, each with the number of the file's line that holds it."""
    entries = [
        Entry(number, "", text)
        for number, physical in physical_lines
        for text in exports.lines_of(without_colour(physical).decode(errors="replace"))
        if text
    ]
    return [(entry.number, line) for entry in exports.unwrapped(entries) for line in _lines_in(entry)]


def _lines_in(entry: Entry) -> Iterator[Line]:
    outer = _without_own_prefixes(entry.text, Line(entry.source, "", is_error=False))
    if not outer.text.startswith('{"'):
        yield outer
        return
    for inner in exports.unwrapped([entry._replace(text=outer.text)]):  # a JSON logger's record
        yield _without_own_prefixes(inner.text, outer)


def _without_own_prefixes(text: str, outer: Line) -> Line:
    prefixes = _OWN_PREFIXES.match(text)
    assert prefixes is not None  # every part is optional
    level, _, rest = (prefixes["logger"] or "").partition(" ")
    return Line(
        outer.writer + prefixes["process"],
        text[prefixes.end() :].rstrip(),
        outer.is_error or level in ("ERROR", "CRITICAL"),
        outer.is_logged or bool(level),
        rest.partition(" [")[0] or outer.time,
    )
