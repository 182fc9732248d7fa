"""Makes Triton run kernels on the CPU, even if it was imported before this was asked for."""

import dataclasses
import functools
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any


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


def adapt_to_vllms_kernels() -> None:
    """Lets it take their arguments, and removes work that it repeats for nothing."""
    interpreter: Any = importlib.import_module("triton.runtime.interpreter")
    # It works out whether each sum overflows, and then checks that only when debugging.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    convert = interpreter._implicit_cvt
    interpreter._implicit_cvt = lambda value: convert(int(value) if isinstance(value, bool) else value)
    # It rewires triton.language for every nested call, which takes most of its time.
    rewire, launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
    rewired_modules: set[str] = set()

    def rewire_if_new(function: Any) -> object:
        if function.__module__ in rewired_modules:
            return None
        rewired_modules.add(function.__module__)
        return rewire(function)

    def launch_afresh(executor: Any, *args: Any, **kwargs: Any) -> object:
        rewired_modules.clear()
        named = dict(zip(executor.arg_names, args, strict=False)) | kwargs
        if callable(executor.grid):  # one of vLLM's writes into the arguments, before they are converted
            executor.grid = executor.grid(named)
        return launch(executor, **named)

    interpreter._patch_lang = rewire_if_new
    interpreter.GridExecutor.__call__ = launch_afresh
