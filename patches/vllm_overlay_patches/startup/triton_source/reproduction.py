"""Gives Triton's real decorator a kernel with the kind of heuristics that MiniMax-M3's have."""

import sys

from vllm_overlay import Cases, Fault
from vllm_overlay_patches.fakes import require_triton

_PYTHON_CUTS_SHORT = sys.version_info < (3, 10, 10) or (3, 11) <= sys.version_info < (3, 11, 2)


def _define_a_kernel() -> None:
    require_triton()
    import triton

    try:

        @triton.heuristics({"A": lambda args: abs(args["n"]), "B": lambda args: 2})
        @triton.jit
        def kernel(n, A, B):  # type: ignore[no-untyped-def]
            return n + A + B

    except (AttributeError, ValueError) as error:
        if "'start'" in str(error) or "No function definition" in str(error):
            raise Fault(f"Triton raises {type(error).__name__}: {error}") from error
        raise
    if "return n + A + B" not in kernel.fn.src:
        raise Fault("Triton has only part of the kernel's source")


def _define_a_plain_kernel() -> None:
    from vllm_overlay_patches.fakes import kernels

    if "tl.store" not in kernels.add_up.src:
        raise Fault("Triton has only part of the kernel's source")


CASES = Cases(control=_define_a_plain_kernel)
CASES.add("two lambdas in a kernel's decorator", _define_a_kernel, fails_on="-" if _PYTHON_CUTS_SHORT else "")
