"""Compiles kernels on which LLVM really ends its process. Nothing is injected, and no GPU is needed."""

import os
import resource
import sys
import tempfile
from functools import partial
from pathlib import Path

from vllm_overlay import Cases, ClearerError, Fault, describe
from vllm_overlay.proof.forking import run_forked
from vllm_overlay_patches.fakes import require_triton

_RAISED = "the process lives, and the compile raises"


def _survive(kernel: str, target: str) -> None:
    require_triton()
    from vllm_overlay_patches.fakes import kernels

    def compile_both() -> None:
        os.dup2(said.fileno(), 2)
        try:
            kernels.compile_kernel(getattr(kernels, kernel), getattr(kernels, target))
        except RuntimeError as error:
            print(_RAISED, describe(error), file=sys.stderr)
        if not kernels.compile_kernel().asm["cubin"]:
            raise RuntimeError("the next kernel came out empty")

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    kernels.use_an_empty_cache()
    with tempfile.NamedTemporaryFile() as said:
        ending = run_forked(compile_both)
        lines = Path(said.name).read_text(errors="replace").splitlines()
    if ending:
        print(*lines, sep="\n")
        if last_words := [line for line in lines if line.startswith(("LLVM ERROR", "error:"))]:
            raise Fault(f"{ending}: {last_words[0]}")
        raise RuntimeError(f"{ending}: {lines[-1:]}")
    if raised := [line for line in lines if line.startswith(_RAISED)]:
        raise ClearerError(raised[0])


CASES = Cases(control=partial(_survive, "add_up", "ADA"))
CASES.add("inline assembly that LLVM rejects", _survive, "misuse_a_register", "ADA", fails_on="-0.32")
CASES.add("a GPU that LLVM does not know", _survive, "add_up", "UNKNOWN_TO_LLVM")
