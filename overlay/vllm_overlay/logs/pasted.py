"""Undoes what a browser or a terminal does to a log that is copied from it. Every line keeps its number."""

import re
from itertools import pairwise

from vllm_overlay.logs.lines import has_prefix

_WIDTHS = range(40, 401)
_USUAL_WIDTHS = (80, 100, 120, 132)
_CODE_PAGE_SPACES = re.compile(rb"\xa0(?<![\x80-\xff]\xa0)\xa0*")
_NEW_LINE = re.compile(r'\s*$|Traceback \(most| {2}File "|\{"|(?:INFO|WARNING|ERROR): ')
_AFTER_A_BARE_LINE = re.compile(r" {4}\S|[\w.]*(?:Error|Exception)(?::|$)")


def with_plain_spaces(data: bytes) -> bytes:
    if b"\xa0" not in data:
        return data
    return _CODE_PAGE_SPACES.sub(lambda spaces: b" " * len(spaces[0]), data.replace(b"\xc2\xa0", b" "))


def rejoined(data: bytes) -> bytes:
    """Joins the lines again if a terminal has wrapped them at some width."""
    lines = [line.removesuffix("\r") for line in data.decode(errors="surrogateescape").split("\n")]
    width = max(map(len, lines))
    if width not in _WIDTHS:
        return data
    breaks = _breaks(lines, width)
    cut = {re.sub(r"\d", "", lines[index]): len(lines[index]) == width for index in breaks}
    full = sum(cut.values())
    is_rare = len(cut) < 2 or len(breaks) < 3
    if is_rare and full < (1 if width in _USUAL_WIDTHS else 2):  # some line is always the longest
        return data
    is_by_words = full < 0.6 * len(cut)
    pieces, blank = [], 0
    for index, line in enumerate(lines):
        if index in breaks:
            pieces.append(_before_a_word(line, lines[index + 1], width) if is_by_words else line.ljust(width))
            blank += 1
        else:
            pieces.append(line + "\n" * (blank + 1))
            blank = 0
    return "".join(pieces)[:-1].encode(errors="surrogateescape")


def _breaks(lines: list[str], width: int) -> set[int]:
    """Finds the lines that continue in the next one."""
    found, start = set[int](), ""
    for index, (line, following) in enumerate(pairwise(lines)):
        start = start if index - 1 in found else line
        is_full = line.strip() and len(line.rstrip()) + 1 + len(_first_word(following)) >= width
        if not is_full or _NEW_LINE.match(following) or has_prefix(following):
            continue
        if has_prefix(start) or not _AFTER_A_BARE_LINE.match(following):
            found.add(index)
    return found


def _before_a_word(line: str, following: str, width: int) -> str:
    is_inside_one = len(line) == width and len(line.rpartition(" ")[2] + _first_word(following)) > width
    return line if is_inside_one or line.endswith((" ", "-")) else f"{line} "


def _first_word(line: str) -> str:
    return line[: len(line) - len(line.lstrip()) + len(line.lstrip().partition(" ")[0])]
