class CompilerCrash(RuntimeError):
    """LLVM ended its process twice on one kernel, or did not finish it."""
