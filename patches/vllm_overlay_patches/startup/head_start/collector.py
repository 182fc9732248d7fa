"""Imports make millions of objects that all stay, and Python's collector searches them again and again."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """On exit it freezes all objects, as vLLM does once started, so that later collections are quick."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
