"""Small Triton kernels, and Triton's real compiler aimed at a GPU that need not be there."""

import os
import tempfile
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

ADA = GPUTarget("cuda", 89, 32)
# Triton accepts this capability. LLVM knows no such GPU, and aborts on an instruction that needs one.
UNKNOWN_TO_LLVM = GPUTarget("cuda", 99, 32)


@triton.jit
def add_up(values):  # type: ignore[no-untyped-def]
    tl.store(values, tl.sum(tl.load(values + tl.arange(0, 64))))


@triton.jit
def misuse_a_register(values):  # type: ignore[no-untyped-def]
    tl.store(
        values, tl.inline_asm_elementwise("abs.f32 $0, $1;", "=z,f", [tl.load(values)], tl.float32, True, 1)
    )


def compile_kernel(kernel: Any = add_up, target: Any = ADA) -> Any:
    return triton.compile(ASTSource(kernel, {"values": "*fp32"}), target=target)


def use_an_empty_cache() -> Path:
    os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(prefix="triton-cache-")
    return Path(os.environ["TRITON_CACHE_DIR"])
