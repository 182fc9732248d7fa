"""Keeps stdout for the report, and prints tables."""

import contextlib
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

from vllm_overlay import modules

NO_VLLM = "vLLM is not installed in this Python environment, so the overlay has nothing to patch."
_COLOURS = {
    **dict.fromkeys(("applied", "fixed", "works", "closed", "agrees"), "32"),
    **dict.fromkeys(("unrecognised", "failed", "STILL BROKEN", "open", "DISAGREES"), "1;31"),
    **dict.fromkeys(("could not run", "clearer error", "not tried", "not tested"), "33"),
}
_NARROWEST = 30


def vllm_is_installed() -> bool:
    return bool(modules.locate("vllm"))  # a bare folder called vllm has no file


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """vLLM logs to stdout, and so may any native library that it loads."""
    sys.stdout.flush()
    real_stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(real_stdout, 1)
        os.close(real_stdout)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, and otherwise a line for each step."""
    if not sys.stderr.isatty():
        yield lambda step: print(step, file=sys.stderr, flush=True)
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    # Not redirected: vLLM's loggers would keep rich's streams after the spinner has gone.
    spinner, console = Spinner("dots"), Console(stderr=True)
    with Live(spinner, console=console, transient=True, redirect_stdout=False, redirect_stderr=False):
        yield lambda step: spinner.update(text=Text(step))


def complain(why: str) -> None:
    with contextlib.suppress(OSError):  # stderr may be on the full disk too
        print(f"vllm-overlay: {printable(why)}", file=sys.stderr, flush=True)


def print_json(report: dict[str, object]) -> None:
    print(json.dumps(report, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """On a terminal, the second column is coloured and the last one wraps. It works without vLLM's rich."""
    table = [list(map(printable, row)) for row in (headings, *rows)]
    widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)][:-1]
    is_terminal = sys.stdout.isatty()
    room = max(_NARROWEST, shutil.get_terminal_size().columns - sum(widths))
    for *cells, last in table:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        if is_terminal and cells[1] in _COLOURS and not os.environ.get("NO_COLOR"):
            padded[1] = f"\x1b[{_COLOURS[cells[1]]}m{padded[1]}\x1b[0m"
        lines = textwrap.wrap(last, room) if is_terminal else [last]
        print(("".join(padded) + f"\n{'':{sum(widths)}}".join(lines)).rstrip())


def printable(text: str) -> str:
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return shown.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
