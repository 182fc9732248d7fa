"""Describes something that went wrong, as a log or a crash report records it."""

import re
import signal
from dataclasses import dataclass

from vllm_overlay.logs.lines import Quote, as_in_the_file

FATAL, HANG, CONTAINED, UNKNOWN = "fatal", "hang", "contained", "unknown"
_KINDS = {
    "hang": r"is stuck: no progress|generation throughput: |No available shared memory broadcast block",
    "out of memory": r"(?i)out ?of ?memory|\bOOM[ -]?kill|MemoryError|bad_alloc|can(?:'|no)t allocate memory",
    "collective timeout": r"(?i)(?:collective|nccl|gloo|Dist\w*Error).*time(?:d )?out|out waiting \d+ms",
    "timeout": r"^[\w.]*Timeout\w*",
    "assertion": r"^AssertionError",
    "killed": r"was killed by |died unexpectedly|exited with status |\bKilled\b|code=(?:killed|dumped)",
}
_SIGNAL = re.compile(r"exit ?code\D{1,3}-(\d+)|code=(?:killed|dumped), status=(\d+)")


@dataclass(eq=False)
class Cause:
    quote: Quote
    process: str = ""
    form: str = "exception"
    """The kind of cause, unless its text says more."""
    outcome: str = UNKNOWN
    frame: Quote | None = None
    """The innermost frame of its traceback."""
    source: Quote | None = None
    detail: str = ""
    """Further lines of the message."""
    ending: Quote | None = None
    """The line that says how its process ended."""
    lines: range = range(0)
    """The lines from its first to the last one that it caused."""

    def __post_init__(self) -> None:
        self.lines = self.lines or range(self.quote.line, self.quote.line + 1)

    def number_as_in_the_file(self) -> None:
        if self.quote.line < 0:
            self.lines = range(1 - self.lines.stop, 1 - self.lines.start)
            self.quote = Quote(-self.quote.line, self.quote.text)
            self.frame, self.source, self.ending = map(as_in_the_file, (self.frame, self.source, self.ending))

    def extend_to(self, line: int) -> None:
        self.lines = range(self.lines.start, max(self.lines.stop, line + 1))

    @property
    def kind(self) -> str:
        return next((kind for kind, words in _KINDS.items() if re.search(words, self._start)), self.form)

    @property
    def signal(self) -> str | None:
        text = self._start + (self.ending.text if self.ending else "")
        if named := re.search(r"killed by (SIG\w+)", text):
            return named[1]
        number = int("".join(found.groups(""))) if (found := _SIGNAL.search(text)) else None
        return next((each.name for each in signal.Signals if each == number), None)

    @property
    def _start(self) -> str:
        return self.quote.text[:1000]
