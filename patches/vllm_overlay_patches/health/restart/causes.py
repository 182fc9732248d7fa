"""Sorts an engine's deaths into the causes that /metrics counts and that the restart policy compares."""

import signal

DEVICE_ERROR, OUT_OF_MEMORY, TIMEOUT, WORKER = "device-error", "out-of-memory", "timeout", "worker"
EXCEPTION, CRASH, KILLED, STUCK, FAILED_START = "exception", "crash", "killed", "stuck", "failed-start"
ALL = (DEVICE_ERROR, OUT_OF_MEMORY, TIMEOUT, WORKER, EXCEPTION, CRASH, KILLED, STUCK, FAILED_START)

# The error of a worker in another process arrives as text, so the type alone does not tell.
_WORDS = {
    OUT_OF_MEMORY: ("MemoryError", "out of memory", "std::bad_alloc", "OUT_OF_DEVICE_MEMORY"),
    DEVICE_ERROR: ("AcceleratorError", "CUDA error", "HIP error", "UR_RESULT_ERROR"),
    TIMEOUT: ("TimeoutError", "DistBackendError", "NCCL"),
}
_SIGNALS_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def of_error(error: BaseException | None, has_lost_a_worker: bool) -> str:
    if has_lost_a_worker:
        return WORKER
    text = f"{type(error).__name__}: {error}"
    return next((cause for cause, words in _WORDS.items() if any(each in text for each in words)), EXCEPTION)


def of_exit_code(code: int | None) -> str:
    """An engine that is sent SIGTERM exits with 0."""
    return KILLED if not code or -code in _SIGNALS_FROM_OUTSIDE else CRASH
