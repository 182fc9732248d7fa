"""The time and memory of a full `vllm-overlay verify`, beside those of importing vLLM's server."""

import contextlib
import os
import subprocess
import sys
import time

import psutil

_SECONDS_BETWEEN_SAMPLES = 0.5


def _megabytes(root: psutil.Process) -> int:
    """Proportional set sizes, so that a page which forks share counts once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total >> 20


def _run(*arguments: str, **settings: str) -> tuple[float, int]:
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], env=os.environ | settings, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, _megabytes(process))
        time.sleep(_SECONDS_BETWEEN_SAMPLES)
    if process.returncode:
        sys.exit(f"python {' '.join(arguments)} exited with {process.returncode}")
    return time.perf_counter() - began, peak


def main() -> None:
    seconds, peak = _run("-m", "vllm_overlay", "verify")
    stock_seconds, stock_peak = _run("-c", "import vllm.entrypoints.openai.api_server", VLLM_OVERLAY="0")
    print(f"{seconds:.0f} s, {seconds / stock_seconds:.1f} times the import's")
    print(f"{peak} MB, {peak / stock_peak:.1f} times the import's")


if __name__ == "__main__":
    main()
