"""Finds the error behind a log's last crash."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from vllm_overlay.logs.lines import Line, unwrap
from vllm_overlay.logs.reading import Block

HEADER = b"Traceback (most recent call last)"
_BLOCKS_KEPT = 8
_FRAME = re.compile(r'\s*File ".*", line \d+')
_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*(?:_*[A-Z]\w*(?:: .*|:?)|[a-z]\w*: .+)")
_LINKS = ("During handling of the above exception", "The above exception was the direct cause")
_NATIVE_DEATH = re.compile(
    r"Fatal Python error|Segmentation fault|Segfault encountered|^\s*what\(\):|double free|"
    r"^(?:free|malloc|realloc)\(\): |^LLVM ERROR|^Bus error|^Illegal instruction|^Killed$"
)
# What other processes say when the one with the real error has gone.
_ECHOES = (
    "vllm.v1.engine.exceptions.EngineDeadError",
    "RuntimeError: Engine core initialization failed",
    "Exception: WorkerProc initialization failed",
    "RuntimeError: Worker failed with error",
    "RuntimeError: Executor failed",
    "RuntimeError: cancelled",
    "asyncio.exceptions.CancelledError",
    "KeyboardInterrupt",
    "SystemExit",
)
_PEER_GONE = re.compile("died unexpectedly|Connection (?:closed|reset) by peer")


@dataclass(frozen=True)
class Quote:
    line: int
    text: str


class ErrorFinder:
    """Keeps the last blocks that hold a traceback, so that only those are read line by line."""

    def __init__(self) -> None:
        self._kept: deque[Block] = deque(maxlen=_BLOCKS_KEPT)
        self._last: deque[Block] = deque(maxlen=2)
        self._may_continue = False

    def add(self, block: Block, *, has_traceback: bool) -> None:
        if has_traceback or self._may_continue:
            self._kept.append(block)
            self._last.clear()
        else:
            self._last.append(block)
        self._may_continue = has_traceback

    def innermost(self) -> Quote | None:
        """The last error that is no mere echo of another. Of a chain, that is the first link."""
        chains = _Chains()
        logged = None
        for number, line in self._lines():
            chains.read(number, line)
            if line.is_error and line.text:
                logged = Quote(number, line.text)
        return chains.cut_off() or chains.cause or chains.echo or logged

    def _lines(self) -> Iterator[tuple[int, Line]]:
        for block in (*self._kept, *self._last):
            for number, physical in enumerate(block.data.split(b"\n"), block.first_line):
                if physical:
                    yield from ((number, line) for line in unwrap(physical))


class _Chains:
    """Follows each process's tracebacks, which may interleave."""

    def __init__(self) -> None:
        self.cause: Quote | None = None
        self.echo: Quote | None = None
        self._open_frames: dict[str, Quote] = {}
        self._linked: set[str] = set()

    def read(self, number: int, line: Line) -> None:
        quote = Quote(number, line.text.strip())
        if line.text.startswith(_LINKS):
            self._linked.add(line.writer)
        elif _FRAME.match(line.text):
            self._open_frames[line.writer] = quote
        elif line.writer in self._open_frames and _EXCEPTION.fullmatch(line.text):
            del self._open_frames[line.writer]
            if _is_echo(line.text):
                self.echo = quote
            elif line.writer not in self._linked or self.cause is None:
                self.cause = quote
            self._linked.discard(line.writer)
        elif _NATIVE_DEATH.search(line.text):
            self.cause = quote

    def cut_off(self) -> Quote | None:
        """The deepest frame of a traceback that never reaches its error, if there is nothing better."""
        if self.cause or not self._open_frames:
            return None
        frame = max(self._open_frames.values(), key=lambda quote: quote.line)
        return Quote(frame.line, f"(the traceback is cut off after) {frame.text}")


def _is_echo(error: str) -> bool:
    """Even one that the log's end has cut short."""
    return any(echo.startswith(error[: len(echo)]) for echo in _ECHOES) or bool(_PEER_GONE.search(error))
