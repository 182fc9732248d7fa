"""Reads the overlay's own report of a death, a freeze or a recovery."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from vllm_overlay.logs.causes import CONTAINED, FATAL, HANG, UNKNOWN, Cause
from vllm_overlay.logs.chains import says_less
from vllm_overlay.logs.lines import Quote
from vllm_overlay.logs.reading import Block, UnreadableLog
from vllm_overlay.logs.setups import Setup

MARK, FORMAT = "vllm_overlay_report", 1
_MOST_BLOCKS = 8
_OUTCOMES = {"death": FATAL, "freeze": HANG, "recovery": CONTAINED}
_FUNCTION = re.compile(rb'"function": ?"([^"]*)",?')


@dataclass(frozen=True)
class Report:
    cause: Cause
    vllm: str
    setup: Setup
    searchable: Block
    """Returns the report's text, with functions named as a traceback names them."""


def is_one(first: Block) -> bool:
    return first.data.lstrip().startswith(b"{") and f'"{MARK}"'.encode() in first.data


def read(blocks: Iterable[Block]) -> Report:
    data = b"".join(block.data for block in islice(blocks, _MOST_BLOCKS))
    text = data.decode(errors="replace")
    try:
        report = json.loads(text)
        if report[MARK] > FORMAT:
            raise UnreadableLog(f"it is a report of format {report[MARK]}, which needs a later vllm-overlay")
        in_force = tuple(name for name, state in report["patches"].items() if state == "applied")
        searchable = Block(1, _FUNCTION.sub(rb"in \1", data))
        return Report(
            _cause(report, text), str(report["versions"]["vllm"]), Setup(0, "", in_force), searchable
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UnreadableLog(f"it is a report that is cut off, damaged or over {_MOST_BLOCKS} MB") from error


def _cause(report: dict[str, Any], text: str) -> Cause:
    def quote(value: str, shown: str = "") -> Quote:
        return Quote(1 + text.count("\n", 0, max(0, text.find(json.dumps(value)))), shown or value.strip())

    outcome, whole = _OUTCOMES.get(report["kind"], UNKNOWN), range(1, text.count("\n") + 2)
    cause = Cause(quote(report["summary"]), outcome=outcome, lines=whole)
    if report["errors"] and cause.kind != "killed":
        root = report["errors"][0]
        error = next((each for each in report["errors"] if says_less(_words(root), _words(each))), root)
        cause.quote, cause.process = quote(error["type"], _words(error)), error["process"]
        for frame in error["frames"][-1:]:
            place = f'File "{frame["file"]}", line {frame["line"]}, in {frame["function"]}'
            cause.frame = quote(frame["function"], place)
            cause.source = quote(frame["source"]) if frame["source"] else None
    for stack in report["stacks"].values() if not report["errors"] else ():
        starts = [index for index, line in enumerate(stack[:-1]) if line.startswith("Current thread")]
        cause.frame = quote(stack[starts[0] + 1]) if starts else cause.frame
    return cause


def _words(error: dict[str, Any]) -> str:
    return ": ".join(filter(None, (error["type"], error["message"])))
