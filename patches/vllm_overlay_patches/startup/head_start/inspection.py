"""vLLM inspects a model class in a new Python process. A fork is quicker, since it has done the imports."""

import contextlib
import importlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from vllm_overlay import Proceed, Target
from vllm_overlay.proof.forking import run_forked
from vllm_overlay_patches.common import forks
from vllm_overlay_patches.startup.head_start import collector

_ASK = "_run_in_subprocess"
_PATIENCE_SECONDS = 120


def inspect_in_a_fork(target: Target) -> None:
    target.find(_ASK)
    target.around(_ASK, _ask_a_fork)


def _ask_a_fork(proceed: Proceed[object], question: Callable[[], object], /) -> object:
    """If the fork fails in any way, vLLM's own process gives the answer, or the error."""
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        may_fork = runs_the_command() and not forks.obstacle()
        if may_fork and run_forked(lambda: _answer(question, answer), _PATIENCE_SECONDS) is None:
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
