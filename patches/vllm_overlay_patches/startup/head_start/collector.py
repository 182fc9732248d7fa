"""Imports make millions of objects that all stay, and Python's collector searches them again and again."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Then freezes all objects, as vLLM does once started, so that its collections until then are quick."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
