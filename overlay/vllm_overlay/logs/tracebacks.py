"""Keeps the few blocks of a log that explain what happened, so that only those are read line by line."""

import operator
from collections import deque
from collections.abc import Collection

from vllm_overlay.logs import patterns
from vllm_overlay.logs.event_parser import EventParser
from vllm_overlay.logs.lines import Line, unwrap
from vllm_overlay.logs.lines import Quote as Quote
from vllm_overlay.logs.reading import Block

HEADER = b"Traceback (most recent call last)"
MARKS = patterns.MARKS_OF_AN_END | patterns.MARKS_OF_A_START | patterns.MARKS_OF_WORK


class _Shelf:
    """Keeps the last blocks that hold one of some marks, each with the block after it."""

    def __init__(self, marks: Collection[bytes], room: int) -> None:
        self.blocks: deque[tuple[int, Block]] = deque(maxlen=room)
        self._marks, self._may_continue = set(marks), False

    def offer(self, index: int, block: Block, marks: Collection[bytes]) -> None:
        is_marked = not self._marks.isdisjoint(marks)
        if is_marked or self._may_continue:
            self.blocks.append((index, block))
        self._may_continue = is_marked


class ErrorFinder:
    def __init__(self) -> None:
        self._shelves = (
            _Shelf([HEADER], 6),
            _Shelf(patterns.MARKS_OF_AN_END, 3),
            _Shelf(patterns.MARKS_OF_A_START, 2),
            _Shelf(patterns.MARKS_OF_WORK, 2),
        )
        self._last: deque[tuple[int, Block]] = deque(maxlen=2)
        self._count = 0

    def add(self, block: Block, *, has_traceback: bool, marks: Collection[bytes] = ()) -> None:
        self._count += 1
        self._last.append((self._count, block))
        for shelf in self._shelves:
            shelf.offer(self._count, block, [*marks, *[HEADER] * has_traceback])

    def parsed(self) -> EventParser:
        parser = EventParser()
        kept = dict([*self._last, *(each for shelf in self._shelves for each in shelf.blocks)])
        lines = unwrap(
            each
            for _, block in sorted(kept.items())
            for each in enumerate(block.data.split(b"\n"), block.first_line)
        )
        if not _is_newest_first(lines):
            for number, line in lines:
                parser.read(number, line)
            return parser
        # A record of several lines keeps its order. Negative numbers grow with time, as the timeline needs.
        for number, line in sorted(lines, key=lambda each: -each[0]):
            parser.read(-number, line)
        return parser


def _is_newest_first(lines: list[tuple[int, Line]]) -> bool:
    """Many log collectors export the newest line first."""
    times = [line.time for _, line in lines if line.time]
    forward, backward = (sum(map(order, times, times[1:])) for order in (operator.lt, operator.gt))
    return bool(backward > 2 * forward)


def innermost_of(parser: EventParser) -> Quote | None:
    """Returns the first cause, or else the last error that was survived."""
    cause = parser.first_cause() or next(reversed(parser.timeline.contained), None)
    return cause.quote if cause else None
