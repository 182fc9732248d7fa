"""Makes Triton run kernels on the CPU, even if it was imported before this was asked for."""

import functools
import importlib.util
import os
import sys
from types import ModuleType


def switch_on() -> None:
    os.environ["TRITON_INTERPRET"] = "1"
    if importlib.util.find_spec("triton"):
        from triton.runtime.interpreter import InterpretedFunction
        from triton.runtime.jit import JITFunction

        # Triton's own library may be decorated for compiling by now.
        interpreted = functools.cache(InterpretedFunction)
        JITFunction.__call__ = lambda self, *args, **kwargs: interpreted(self.fn)(*args, **kwargs)


def follow_aliases() -> None:
    """vLLM's kernels call `exp = tl.exp` and the like, but the interpreter replaces only `tl.exp`."""
    if language := sys.modules.get("triton.language"):
        for module in [module for name, module in sys.modules.items() if name.startswith("vllm.")]:
            for name in ("exp", "log", "log2"):
                if vars(module).get(name) is getattr(language, name):
                    vars(module)[name] = functools.partial(_call_current, language, name)


def _call_current(language: ModuleType, name: str, *args: object) -> object:
    return getattr(language, name)(*args)
