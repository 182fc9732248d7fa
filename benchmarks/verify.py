"""The time and memory of a full `vllm-overlay verify`, beside those of importing vLLM's server."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import psutil

_SECONDS_BETWEEN_SAMPLES = 0.5
_VERIFY = ("-m", "vllm_overlay", "verify")
_IMPORT = ("-c", "import vllm.entrypoints.openai.api_server")


def _megabytes(root: psutil.Process) -> int:
    """Proportional set sizes, so that a page which forks share counts once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total >> 20


def _run(arguments: tuple[str, ...], bytecode: str, sampled: bool) -> float:
    """Peak megabytes if sampled, and otherwise seconds: sampling takes a share of the cores."""
    settings = {"PYTHONPYCACHEPREFIX": bytecode, "VLLM_OVERLAY": str(int(arguments is _VERIFY))}
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], env=os.environ | settings, stdout=subprocess.DEVNULL)
    while sampled and process.poll() is None:
        peak = max(peak, _megabytes(process))
        time.sleep(_SECONDS_BETWEEN_SAMPLES)
    if process.wait():
        sys.exit(f"python {' '.join(arguments)} exited with {process.returncode}")
    return peak if sampled else time.perf_counter() - began


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for unit in ("s", "MB"):
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as stocks:
            for when in ("with no bytecode", "again"):
                verify, stock = _run(_VERIFY, ours, unit == "MB"), _run(_IMPORT, stocks, unit == "MB")
                print(f"{when}: {verify:.0f} {unit}, {verify / stock:.1f} times the import's", flush=True)


if __name__ == "__main__":
    main()
