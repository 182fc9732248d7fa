"""Makes a crash in native code print Python stacks, without displacing another library's handler."""

import faulthandler
import io
import signal

from vllm_overlay import warning_instead
from vllm_overlay_patches.health import shared_files, signals

PURPOSE = "crash"
_STANDARD_ERROR = 2
_FAILED = "a crash in native code will leave no Python stacks"

_destination: io.FileIO | int | None = None
"""This is None unless this module switched faulthandler on."""


def show_stacks() -> None:
    """Call before a device is opened. Some drivers handle SIGSEGV in their normal work, and must be first."""
    global _destination
    with warning_instead(_FAILED):
        is_free = _tvms_handler() or not (faulthandler.is_enabled() or signals.handler_of(signal.SIGSEGV))
        if is_free or _destination is not None:
            _destination = _STANDARD_ERROR
            keep_showing_stacks()


def show_stacks_to_the_parent() -> None:
    """The parent logs the stacks, and puts them in its crash report."""
    global _destination
    if _destination is not None:
        _destination = shared_files.accept(PURPOSE) or _destination
        keep_showing_stacks()


def keep_showing_stacks() -> None:
    """TVM, which xgrammar and FlashInfer load, installs a SIGSEGV handler that calls no earlier one."""
    if _destination is not None:
        with warning_instead(_FAILED):
            if tvms := _tvms_handler():
                faulthandler.disable()
                signals.set_handler(signal.SIGSEGV, tvms)  # faulthandler calls it after its own
            faulthandler.enable(_destination)


def _tvms_handler() -> int | None:
    handler = signals.handler_of(signal.SIGSEGV)
    return handler if handler and "tvm" in signals.library_of(handler).rpartition("/")[2] else None
