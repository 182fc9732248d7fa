"""Decides which errors can be survived, and how a failed request carries its reason to the client."""

import traceback
from collections.abc import Iterator
from types import FrameType

from vllm_overlay_patches.compat.front_end import Output

# A failed request carries its reason in `stop_reason`, after one of these prefixes.
CLIENTS_FAULT, SERVERS_FAULT = "vllm-overlay refused: ", "vllm-overlay contained: "
UNSERVABLE = "vllm-overlay cannot serve this request: "
INVALID_ANSWER = "vllm-overlay: the model's answer breaks its JSON schema: "
# An output that vLLM made keeps its own `stop_reason`, and carries ours under this key of `trace_headers`.
REASON_HEADER = "vllm-overlay-reason"
NO_REQUEST = "vllm-overlay passed over"
"""The request id of an output that has to keep its position in a batch, but must reach no client."""

_FATAL_TYPES = {"MemoryError", "OutOfMemoryError", "AcceleratorError", "DistError", "EngineDeadError"}
_FATAL_WORDS = ("CUDA error", "HIP error", "NCCL", "UR_RESULT_ERROR", "out of memory", "std::bad_alloc")


class RequestFailed(RuntimeError):
    """This is put on a request's queue. vLLM's `generate` and `encode` raise EngineGenerateError from it."""


def is_survivable(error: BaseException) -> bool:
    """Returns False if the error or its cause is out of memory, a device error or a broken collective."""
    if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # from Rust
        return False
    if any(kind.__name__ in _FATAL_TYPES for kind in type(error).__mro__):
        return False
    if isinstance(error, RuntimeError) and any(words in str(error) for words in _FATAL_WORDS):
        return False
    return error.__cause__ is None or is_survivable(error.__cause__)


def frames_inside_out(error: BaseException) -> Iterator[FrameType]:
    return reversed([frame for frame, _ in traceback.walk_tb(error.__traceback__)])


def reason_in(output: Output) -> str:
    headers = output.trace_headers if str(output.finish_reason) == "error" else None
    return str((headers or {}).get(REASON_HEADER, output.stop_reason))
