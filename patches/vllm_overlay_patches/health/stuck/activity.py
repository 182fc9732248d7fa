"""Measures whether an engine's processes are working, including compilers that they have started."""

import contextlib

import psutil

from vllm_overlay_patches.health import stacks

_BYTES_LIKE_A_SECOND = 1 << 20
# A main thread in one of these may be waiting for another server's compiler, or for a download.
_COMPILING = (
    "/filelock/",
    "/file_baton.py",
    "/cpp_extension.py",
    "/triton/compiler/",
    "/_inductor/async_compile.py",
    "/flashinfer/jit/",
    "/huggingface_hub/",
)


class Meter:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._totals: dict[int, float] | None = None

    def read(self) -> float | None:
        """Returns the seconds that the busiest process has worked since the last reading, if known."""
        earlier, self._totals = self._totals, _totals(self._pid) or None
        if earlier is None or self._totals is None:
            return None
        return max(total - earlier.get(pid, 0) for pid, total in self._totals.items())


def shows_compiling(by_process: dict[str, str]) -> bool:
    main_threads = (text.strip().rpartition("\n\n")[2] for text in by_process.values())
    return any(path in stack for stack in main_threads for path in _COMPILING)


def _totals(root: int) -> dict[int, float]:
    totals = {}
    for process in stacks.tree(root):
        with contextlib.suppress(psutil.Error):
            totals[process.pid] = sum(process.cpu_times()[:4])  # with those of children that have ended
            with contextlib.suppress(OSError, AttributeError, ValueError):  # a sandbox may not count these
                moved = process.io_counters()
                totals[process.pid] += (moved.write_chars + moved.read_bytes) / _BYTES_LIKE_A_SECOND
    return totals
