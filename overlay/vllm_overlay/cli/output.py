"""Keeps stdout for the report, and prints tables."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from vllm_overlay import modules

NO_VLLM = "vLLM is not installed in this Python environment, so the overlay has nothing to patch."
_COLOURS = {
    **dict.fromkeys(("applied", "fixed", "works"), "green"),
    **dict.fromkeys(("unrecognised", "failed", "STILL BROKEN"), "bold red"),
    **dict.fromkeys(("could not run", "clearer error", "not tried"), "yellow"),
}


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
    """The second column is coloured, and the last one wraps on a terminal."""
    # rich comes with vLLM, so it is not imported until vLLM is known to be there.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, no_wrap=heading != headings[-1], overflow="fold")
    for row in rows:
        cells = [Text(printable(cell)) for cell in row]
        cells[1].stylize(_COLOURS.get(row[1], ""))
        table.add_row(*cells)
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as rendered:
        console.print(table)
    print("\n".join(line.rstrip() for line in rendered.get().splitlines()))


def printable(text: str) -> str:
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return shown.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
