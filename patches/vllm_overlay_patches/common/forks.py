"""Decides whether a fork of this process can do all that a spawned process could."""

import ctypes
import importlib
import os
import sys
import threading
from pathlib import Path

_NO_HARDWARE = (
    "/dev/null",
    "/dev/pts/",
    "/dev/tty",
    "/dev/console",
    "/dev/urandom",
    "/dev/random",
    "/dev/shm/",
)
# NVML opens these too, and that does no harm. So CUDA's own driver is asked whether it is initialised.
_NVIDIA = "/dev/nvidia"
_CUDA_ERROR_NOT_INITIALIZED = 3


def obstacle() -> str | None:
    if sys.platform != "linux":
        return "the system is not Linux"
    # A progress bar leaves a thread that only sleeps.
    others = [each for each in threading.enumerate() if each is not threading.current_thread()]
    if names := [each.name for each in others if type(each).__name__ != "TMonitor"]:
        return f"it has another thread, {names[0]}"
    torch = importlib.import_module("torch")
    if torch.cuda.is_initialized() or torch.xpu.is_initialized() or _is_cuda_initialised():
        return "an import or a plugin has initialised the device"
    devices = (each for each in open_files() if each.startswith("/dev/"))
    return next(
        (f"it has {each} open" for each in devices if not each.startswith((*_NO_HARDWARE, _NVIDIA))), None
    )


def open_files() -> list[str]:
    """A driver can be initialised without torch's knowledge, but not without an open file."""
    return [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]


def _is_cuda_initialised() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:  # it has not even been loaded
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_ERROR_NOT_INITIALIZED)
