"""Turns a saved log, however it is compressed or encoded, into UTF-8 blocks of whole lines."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from vllm_overlay.logs import pasted

BLOCK_BYTES = 1 << 20
_BLOCKS_THAT_MAY_BE_PASTED = 16
_OVERLAP_BYTES = 1024  # of a line too long for a block, so that no symptom is cut in two
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_NOT_READ = {b"\x28\xb5\x2f\xfd": "zstd", b"PK\x03\x04": "zip", b"LPKSHHRH": "journald's own"}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


class UnreadableLog(Exception):
    """The input is not a log in any form that can be read."""


@dataclass(frozen=True)
class Block:
    first_line: int
    data: bytes


class LogReader:
    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self.damage: str | None = None
        """Why reading stopped early. What came before it has been read."""

    def blocks(self) -> Iterator[Block]:
        for index, block in enumerate(self._as_saved()):
            data = pasted.with_plain_spaces(block.data)
            yield Block(
                block.first_line, pasted.rejoined(data) if index < _BLOCKS_THAT_MAY_BE_PASTED else data
            )

    def _as_saved(self) -> Iterator[Block]:
        line, pending = 1, bytearray()
        for piece in _as_utf8(self._decompressed()):
            pending += piece
            if len(pending) >= BLOCK_BYTES:
                end = pending.rfind(b"\n") + 1
                data = bytes(pending[:end] if end else pending)
                del pending[: end or -_OVERLAP_BYTES]
                yield Block(line, data)
                line += data.count(b"\n")
        yield Block(line, bytes(pending))

    def _decompressed(self) -> Iterator[bytes]:
        stream: Any = io.BufferedReader(self._stream)  # type: ignore[arg-type,type-var,unused-ignore]
        head = stream.peek()
        if kind := next((name for magic, name in _NOT_READ.items() if head.startswith(magic)), None):
            raise UnreadableLog(f"it is in {kind} format: unpack it, or pipe its text in")
        opener = next((each for magic, each in _DECOMPRESSORS.items() if head.startswith(magic)), None)
        if opener is None:
            yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
            return
        stream = opener(stream)
        try:
            # Unlike read, read1 hands over what it has before it meets a cut-off end.
            yield from iter(lambda: stream.read1(BLOCK_BYTES // 4), b"")
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            self.damage = f"the compressed log is cut off or damaged ({error})"


def _as_utf8(pieces: Iterator[bytes]) -> Iterable[bytes]:
    head = next(pieces, b"")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)
    if encoding is None and re.match(rb"\0?([^\0]\0){16}", head):  # or its errors would go unseen
        raise UnreadableLog("it is in UTF-16 without a byte order mark: convert it to UTF-8")
    if encoding is None:  # UTF-8 or a code page, in all of which a symptom has the same bytes
        return chain([head], pieces)
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    return (decoder.decode(piece).encode() for piece in chain([head], pieces))
