"""vLLM inspects a model class in a new Python process. A fork is quicker, since it has done the imports."""

import contextlib
import importlib
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from vllm_overlay import Proceed, Target
from vllm_overlay.proof.forking import run_forked
from vllm_overlay_patches.startup.head_start import collector, variables

_ASK = "_run_in_subprocess"
_PATIENCE_SECONDS = 120
_NO_HARDWARE = (
    "/dev/null",
    "/dev/pts/",
    "/dev/tty",
    "/dev/console",
    "/dev/urandom",
    "/dev/random",
    "/dev/shm/",
)


def inspect_in_a_fork(target: Target) -> None:
    target.find(_ASK)
    target.around(_ASK, _ask_a_fork)


def _ask_a_fork(proceed: Proceed[object], question: Callable[[], object], /) -> object:
    """If the fork fails in any way, vLLM's own process gives the answer, or the error."""
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        if _may_fork() and run_forked(lambda: _answer(question, answer), _PATIENCE_SECONDS) is None:
            return pickle.loads(answer.read_bytes())
    return proceed()


def _answer(question: Callable[[], object], file: Path) -> None:
    for stream in (1, 2):  # vLLM shows nothing that its own process prints
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    with collector.paused():
        importlib.import_module("vllm.plugins").load_general_plugins()
        file.write_bytes(pickle.dumps(question()))


def runs_the_command() -> bool:
    """Only vLLM's own script is known to do nothing else."""
    return os.path.basename(getattr(sys.modules["__main__"], "__file__", "")) == "vllm"


def _may_fork() -> bool:
    # A progress bar leaves a thread that only sleeps.
    threads = [each for each in threading.enumerate() if type(each).__name__ != "TMonitor"]
    return sys.platform == "linux" and runs_the_command() and len(threads) == 1 and not _holds_a_device()


def _holds_a_device() -> bool:
    torch = importlib.import_module("torch")
    files = variables.open_files()
    opened = any(each.startswith("/dev/") and not each.startswith(_NO_HARDWARE) for each in files)
    return bool(opened or torch.cuda.is_initialized() or torch.xpu.is_initialized())
