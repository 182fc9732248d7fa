"""Formats an exception for a crash report. A message can quote a request, so only safe parts are kept."""

import dis
import re
import traceback
from types import CodeType, TracebackType
from typing import Any

HIDDEN = "..."
_LONGEST_CHAIN = 10
_LONGEST_MESSAGE = 2000
# torch raises these with the words of a device, an allocator or a collective, which never see a request.
_DEVICE_ERRORS = {"AcceleratorError", "OutOfMemoryError", "DistError"}
_UP_TO_ANY_DATA = re.compile(r"[^\n'\"\[]*")
# Any other error may quote a client who has written "CUDA error", so of those only fixed phrases are kept.
_DEVICE_PHRASE = re.compile(
    r"(?:CUDA|HIP|XPU|NCCL) (?:out of memory|error(?:: (?:"
    r"an illegal (?:memory access|instruction)(?: was encountered)?|device-side assert(?: triggered)?"
    r"|unspecified launch failure|misaligned address|out of memory|invalid (?:configuration )?argument"
    r"|uncorrectable (?:ECC|NVLink) error|unhandled (?:cuda|system) error|internal error|invalid usage"
    r"|remote process exited"
    r"|CUBLAS_STATUS_(?:EXECUTION_FAILED|ALLOC_FAILED|INTERNAL_ERROR|NOT_INITIALIZED)))?)"
    r"|UR_RESULT_ERROR(?:_DEVICE_LOST|_OUT_OF_(?:RESOURCES|DEVICE_MEMORY|HOST_MEMORY))?"
    r"|DefaultCPUAllocator(?:: can't allocate memory)?"
)
_PLAIN_START = re.compile(r"[A-Za-z0-9_ .,()-]*")


def chain(error: BaseException, process: str) -> list[dict[str, Any]]:
    """Returns the exception and its causes, starting with the first cause."""
    links = [error]
    while len(links) < _LONGEST_CHAIN and (earlier := _cause_of(links[0])) and earlier not in links:
        links.insert(0, earlier)
    return [
        {
            "process": process,
            "type": type(link).__qualname__,
            "message": safe_message(link),
            "frames": [
                {"file": frame.filename, "line": frame.lineno, "function": frame.name, "source": frame.line}
                for frame in traceback.extract_tb(link.__traceback__)
            ],
        }
        for link in links
    ]


def safe_message(error: BaseException) -> str:
    message, innermost = str(error)[:_LONGEST_MESSAGE], error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    is_a_devices = any(
        kind.__name__ in _DEVICE_ERRORS and kind.__module__.startswith("torch")
        for kind in type(error).__mro__
    )
    if found := (_UP_TO_ANY_DATA if is_a_devices else _DEVICE_PHRASE).search(message):
        return HIDDEN * bool(found.start()) + found[0] + HIDDEN * (found.end() < len(message))
    if innermost is None or isinstance(error, KeyError):
        return HIDDEN * bool(message)
    if _is_a_raise(innermost):
        return _as_in_the_source(message, innermost.tb_frame.f_code)
    # Native code puts what it was given in quotes or brackets, or after a colon. A number may be a token.
    start: str = _PLAIN_START.findall(message)[0]
    return re.sub(r"\b\d+\b", HIDDEN, start) + HIDDEN * (start != message)


def _cause_of(error: BaseException) -> BaseException | None:
    return error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _is_a_raise(entry: TracebackType) -> bool:
    return dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] in ("RAISE_VARARGS", "RERAISE")


def _as_in_the_source(message: str, code: CodeType) -> str:
    """Keeps the parts of the message that are string literals of the function that raised it."""
    literals = (each for each in code.co_consts if isinstance(each, str))
    pieces = {piece for literal in literals for piece in re.split(r"%[sdr]|\{[^}]*\}", literal)}
    phrases = sorted(
        (each for each in pieces if " " in each.strip() or each == message), key=len, reverse=True
    )
    if not (message and phrases):
        return HIDDEN * bool(message)
    parts = re.split(f"({'|'.join(map(re.escape, phrases))})", message)
    return "".join(part if index % 2 or not part else HIDDEN for index, part in enumerate(parts))
