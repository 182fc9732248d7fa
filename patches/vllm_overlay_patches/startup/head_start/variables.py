"""Decides whether a process that began with one environment can replace one that begins with another."""

import ctypes
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from vllm_overlay.messages import ALREADY_SAID
from vllm_overlay_patches.common.forks import open_files

Variables = Mapping[str, str]

THREADS = "OMP_NUM_THREADS"
DYNAMIC_THREADS = "TORCHINDUCTOR_CPP_DYNAMIC_THREADS"
"""vLLM's CPU platform sets it. Inductor reads it once, into a setting that can be changed."""
_THREADS_ARE_VLLMS = "VLLM_OMP_NUM_THREADS_SET_BY_VLLM"
# vLLM sets these for its engine. No library reads them as it loads, unless through Python.
_NOT_READ_NATIVELY = (
    *("VLLM_", "TORCHINDUCTOR_", "LOCAL_WORLD_SIZE", "NUMEXPR_MAX_THREADS"),
    *("NCCL_GRAPH_REGISTER", "UCX_MEMTYPE_CACHE", "CUTE_DSL_", "FLASHINFER_"),
)
_READ_AS_ROCM_STARTS = ("GPU_PINNED_MIN_XFER_SIZE",)


def note_reads() -> set[str]:
    """From now until `stop_noting`, the result collects the names that Python looks up."""
    read: set[str] = set()

    class Noting(os._Environ):  # type: ignore[type-arg]
        def __getitem__(self, name: str) -> Any:
            read.add(name)
            return super().__getitem__(name)

    os.environ.__class__ = Noting
    return read


def stop_noting() -> None:
    os.environ.__class__ = os._Environ


def changed(began: Variables, wanted: Variables) -> list[str]:
    return sorted(name for name in {*began, *wanted} if began.get(name) != wanted.get(name))


def vllm_sets_threads(began: Variables, wanted: Variables) -> bool:
    """For a forked engine vLLM does so through torch, which can be done late."""
    return THREADS not in began and THREADS in wanted and _THREADS_ARE_VLLMS in wanted


def too_late(began: Variables, now: Variables, wanted: Variables, read: Collection[str]) -> Iterator[str]:
    """Yields the variables that had to be set from the start. `now` is the environment after the imports."""
    for name in changed(began, wanted):
        if name == "LD_LIBRARY_PATH":  # OpenCV adds a folder that its wheels do not have
            harmless = _folders(began.get(name, "")) == _folders(wanted.get(name, ""))
        elif name == "LD_PRELOAD":
            harmless = name not in began and _is_the_openmp_in_use(wanted[name])
        elif name in (ALREADY_SAID, DYNAMIC_THREADS) or (
            name == THREADS and vllm_sets_threads(began, wanted)
        ):
            harmless = True
        elif now.get(name) != began.get(name):  # an import sets it, as it did in the API server
            harmless = now.get(name) == wanted.get(name)
        elif name in _READ_AS_ROCM_STARTS:
            harmless = name not in read and "/dev/kfd" not in open_files()
        else:
            harmless = name not in read and name.startswith(_NOT_READ_NATIVELY)
        if not harmless:
            yield name


def _folders(path: str) -> list[str]:
    return [each for each in path.split(os.pathsep) if os.path.isdir(each)]


def _is_the_openmp_in_use(library: str) -> bool:
    """vLLM's CPU platform preloads torch's, so that its own kernels find that one."""
    try:
        found = [ctypes.CDLL(each, mode=os.RTLD_NOLOAD).omp_get_max_threads for each in (library, None)]
    except (OSError, AttributeError):
        return False
    named, in_use = (ctypes.cast(each, ctypes.c_void_p).value for each in found)
    return os.path.basename(library).startswith("libgomp") and named == in_use
