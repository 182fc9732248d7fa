"""Decides whether an exception is one request's, and whose."""

import logging
import traceback
from collections.abc import Iterator
from types import FrameType

PATCH = "request-containment"
# A request that ends in an error carries its reason as `stop_reason`, after one of these.
CLIENTS_FAULT, SERVERS_FAULT = "vllm-overlay refused: ", "vllm-overlay contained: "
# An output that vLLM made keeps its own `stop_reason`, and carries ours under this key of `trace_headers`.
REASON_HEADER = "vllm-overlay-reason"

_FATAL_TYPES = {"MemoryError", "OutOfMemoryError", "AcceleratorError", "DistError", "EngineDeadError"}
_FATAL_WORDS = ("CUDA error", "HIP error", "NCCL", "UR_RESULT_ERROR", "out of memory", "std::bad_alloc")


def is_one_requests(error: BaseException) -> bool:
    """False for a lack of memory, a device error or a broken collective, also as another error's cause."""
    if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # from Rust
        return False
    if any(kind.__name__ in _FATAL_TYPES for kind in type(error).__mro__):
        return False
    if isinstance(error, RuntimeError) and any(words in str(error) for words in _FATAL_WORDS):
        return False
    return error.__cause__ is None or is_one_requests(error.__cause__)


def frames_inside_out(error: BaseException) -> Iterator[FrameType]:
    return reversed([frame for frame, _ in traceback.walk_tb(error.__traceback__)])


def report(request_id: str, doing: str, error: BaseException) -> str:
    """Logs the traceback, and returns the reason to give, which holds no detail of the server."""
    logger = logging.getLogger("vllm.overlay")
    logger.error(
        "vllm-overlay: request %r failed while %s, and ends alone", request_id, doing, exc_info=error
    )
    return f"{SERVERS_FAULT}{type(error).__name__} while {doing}"
