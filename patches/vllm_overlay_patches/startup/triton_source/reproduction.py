"""Gives Triton's real decorator a kernel with the kind of heuristics that MiniMax-M3's have."""

import importlib.util

from vllm_overlay import Case, Fault


def _define_a_kernel() -> None:
    if not importlib.util.find_spec("triton"):
        return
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


CASES = [Case("two lambdas in a kernel's decorator", _define_a_kernel)]
