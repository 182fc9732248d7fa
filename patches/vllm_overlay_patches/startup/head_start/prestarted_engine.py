"""Runs in the prestarted process. It imports what a spawned engine would, and then becomes that engine."""

import fcntl
import importlib
import logging
import os
import resource
import sys
from collections.abc import Sequence
from multiprocessing import reduction
from multiprocessing.connection import Connection

from vllm_overlay import describe, messages
from vllm_overlay_patches.startup.head_start import collector, variables

_PATIENCE_SECONDS = 600


def wait_for_handover(descriptor: int) -> str:
    """Returns the program that a spawned process would have been given. If there is none, exits."""
    held: list[logging.LogRecord] = []
    messages.logger.addFilter(held.append)  # type: ignore[arg-type]  # the front end may say the same
    try:
        with Connection(descriptor) as front_end:
            sys.argv[:], began, modules = front_end.recv()
            try:
                read = _import(modules)
            except Exception as error:  # the process that is spawned instead shows it
                front_end.send(f"its imports raised {describe(error)}")
                raise
            if not front_end.poll(_PATIENCE_SECONDS):
                raise TimeoutError
            arguments, wanted, limits, numbers = front_end.recv()
            for limit, values in limits.items():
                if resource.getrlimit(limit) != values:
                    resource.setrlimit(limit, values)
            objection = _objection(began, wanted, read, numbers, descriptor)
            front_end.send(objection)
            if objection:
                raise EOFError
            parked = [_above(reduction.recv_handle(front_end), max(numbers)) for _ in numbers]
    except BaseException:
        os._exit(0)
    for source, number in zip(parked, numbers, strict=True):
        os.dup2(source, number)
        os.close(source)
    _adopt(began, wanted)
    messages.logger.removeFilter(held.append)  # type: ignore[arg-type]
    for record in held:
        messages.warn_once(record.getMessage().removeprefix("vllm-overlay: "))
    program, *rest = arguments
    sys.argv[:] = ["-c", *rest]
    return str(program)


def _import(modules: Sequence[str]) -> set[str]:
    read = variables.note_reads()
    with collector.paused():
        for module in modules:
            importlib.import_module(module)
    variables.stop_noting()
    return read


def _objection(
    began: variables.Variables, wanted: variables.Variables, read: set[str], numbers: Sequence[int], own: int
) -> str:
    if late := list(variables.too_late(began, os.environ, wanted, read)):
        return f"{', '.join(late)} changed after it began"
    if any(number != own and os.path.exists(f"/proc/self/fd/{number}") for number in numbers):
        return "a descriptor's number is taken"
    return ""


def _above(descriptor: int, number: int) -> int:
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD, number + 1)
    os.close(descriptor)
    return moved


def _adopt(began: variables.Variables, wanted: variables.Variables) -> None:
    os.environ.pop(messages.ALREADY_SAID, None)
    for name in {*variables.changed(began, wanted), messages.ALREADY_SAID}:
        if name in wanted:
            os.environ[name] = wanted[name]
        else:
            os.environ.pop(name, None)
    if variables.vllm_sets_threads(began, wanted):
        importlib.import_module("torch").set_num_threads(int(wanted[variables.THREADS]))
    if variables.DYNAMIC_THREADS in variables.changed(began, wanted):
        inductor = importlib.import_module("torch._inductor.config")
        inductor.cpp.dynamic_threads = wanted.get(variables.DYNAMIC_THREADS) == "1"
