"""Follows each process's tracebacks, which may interleave, and joins chained exceptions into one error."""

import re
from dataclasses import dataclass, field

from vllm_overlay.logs.causes import Cause
from vllm_overlay.logs.lines import Line, Quote

FRAME = re.compile(r'\s*File "(.*)", line \d+(?:,? in (\S+))?')
_HEADER = re.compile(r"\s*(?:Exception Group )?Traceback \(most recent call last\)")
_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*(?:_*[A-Z]\w*(?:: .*|:?)|[a-z]\w*: .+)")
_LINKS = ("During handling of the above exception", "The above exception was the direct cause")
_MOST_FRAMES = 200
_LONGEST_PART = 500


@dataclass(eq=False)
class Chain:
    lead: str
    """The line that its process wrote just before the traceback."""
    start: Line
    first_line: int
    cause: Cause | None = None
    """This is None until the first exception of the chain has been read."""
    outermost: str = ""
    """The function that caught the chain's latest exception."""
    places: list[str] = field(default_factory=list)
    frame: Quote | None = None
    source: Quote | None = None
    is_open: bool = True
    lines_of_detail: int = 0


class Chains:
    def __init__(self) -> None:
        self._latest: dict[str, Chain] = {}
        self._leads: dict[str, str] = {}

    def read(self, number: int, line: Line) -> Chain | bool:
        """Returns the chain if the line ends one of its exceptions, or else whether it belongs to one."""
        chain, text = self._latest.get(line.writer), line.text
        frame = FRAME.match(text)
        if frame and ", in " not in text and " in " in text:
            return False  # faulthandler's
        if chain and text.startswith(_LINKS):
            chain.is_open, chain.frame = True, None
        elif frame or _HEADER.match(text):
            if not (chain and chain.is_open and (frame or chain.frame is None)):
                chain = self._latest[line.writer] = Chain(self._leads.pop(line.writer, ""), line, number)
            if frame:
                _note_frame(chain, frame, Quote(number, text.strip()))
        elif chain and chain.is_open and chain.frame and _EXCEPTION.fullmatch(text):
            _end_link(chain, Quote(number, text))
            return chain
        elif chain and chain.is_open and chain.frame and (text.startswith(" ") or not chain.source):
            _note_source(chain, Quote(number, text.strip()))
            return text.startswith(" ")
        elif chain and chain.cause and chain.lines_of_detail:
            chain.cause.detail = f"{chain.cause.detail} {text.strip()[:_LONGEST_PART]}".strip()
            chain.lines_of_detail = 0 if text.startswith(" ") else chain.lines_of_detail - 1
        else:
            self._leads[line.writer] = text
            return False
        return True

    def without_frames(self) -> Quote | None:
        """Handles the start of a traceback of which nothing more could be read."""
        unread = (each for each in self._latest.values() if not (each.frame or each.cause))
        return next((Quote(each.first_line, each.start.text) for each in unread), None)

    def cut_off(self) -> Cause | None:
        """Returns the innermost frame of the last traceback that is cut off before its error."""
        frames = [each.frame for each in self._latest.values() if each.frame and not each.cause]
        if not frames:
            return None
        frame = max(frames, key=lambda quote: quote.line)
        return Cause(Quote(frame.line, f"(the traceback is cut off after) {frame.text}"))


def _note_frame(chain: Chain, frame: re.Match[str], quote: Quote) -> None:
    if chain.frame is None:
        chain.outermost = frame[2] or ""
    chain.frame, chain.source = quote, None
    if len(chain.places) < _MOST_FRAMES:
        chain.places.append(f"{frame[1]}:{frame[2]}")


def _note_source(chain: Chain, quote: Quote) -> None:
    if chain.source is None:
        chain.source = quote
    elif quote.text.strip("^~ ") and len(chain.source.text) < _LONGEST_PART:
        chain.source = Quote(chain.source.line, f"{chain.source.text} {quote.text}")


def _end_link(chain: Chain, error: Quote) -> None:
    chain.is_open, root = False, chain.cause
    if root is None:
        root = chain.cause = Cause(error, chain.start.writer, lines=range(chain.first_line, error.line))
    if root.quote is error or says_less(root.quote.text, error.text):
        root.quote, root.frame, root.source = error, chain.frame, chain.source
        chain.lines_of_detail = 2 if "validation error" in error.text else 0  # pydantic's
    root.extend_to(error.line)


def says_less(root: str, link: str) -> bool:
    """An error without a message is often just a signal to its catcher. An assert has its source instead."""
    return ": " not in root and ": " in link and not root.startswith(("AssertionError", "MemoryError"))
