"""Gets the Python stacks of other processes. They answer in a signal handler, which needs no GIL."""

import contextlib
import faulthandler
import io
import os
import signal
import time

import psutil

from vllm_overlay import warning_instead
from vllm_overlay_patches.health import log, shared_files, signals

_PURPOSE = "stacks"
_SIGNAL = signal.SIGRTMIN + 9
_SECONDS_TO_ANSWER = 3
_SECONDS_BETWEEN_LOOKS = 0.1

_answering_for: int | None = None


def answer_when_asked() -> None:
    global _answering_for
    is_taken = _answering_for is None and signals.handler_of(_SIGNAL)
    if _answering_for != os.getpid() and not is_taken:
        with warning_instead("this process cannot show its stacks when it is stuck"):
            faulthandler.register(_SIGNAL, shared_files.create(_PURPOSE, os.getpid()))
            _answering_for = os.getpid()


def of_this_process() -> dict[str, str]:
    with shared_files.create("own-stacks", os.getpid()) as file:
        faulthandler.dump_traceback(file)
        return {log.this_process(): shared_files.contents(file).decode()}


def of_tree(pid: int) -> dict[str, str]:
    """Returns the stacks of a process and its descendants. One with no file for them is not signalled."""
    asked: dict[str, tuple[io.FileIO, int, str]] = {}
    with contextlib.ExitStack() as files:
        for process in tree(pid):
            if file := shared_files.held_by(process.pid, _PURPOSE):
                start = len(shared_files.contents(files.enter_context(file)))
                with contextlib.suppress(psutil.Error):
                    name = log.label(" ".join(process.cmdline()[:1]).strip().rpartition("/")[2], process.pid)
                    asked[name] = file, start, process.status()
                    process.send_signal(_SIGNAL)
        answers: dict[str, bytes] = {}
        for _ in range(int(_SECONDS_TO_ANSWER / _SECONDS_BETWEEN_LOOKS)):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            earlier = answers
            answers = {name: shared_files.contents(*each[:2]) for name, each in asked.items()}
            if answers == earlier and all(answers.values()):
                break
    return {name: text.decode() or f"none: it is {asked[name][2]}" for name, text in answers.items()}


def tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []
