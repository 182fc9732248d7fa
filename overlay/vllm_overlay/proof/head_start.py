"""Compiles bytecode ahead. uv installs none, and the two sides would otherwise each compile all of it."""

import contextlib
import importlib
import importlib.util
import os

# About as much source as torch. vLLM imports them all, and none imports torch, which vLLM must load itself.
_LIBRARIES = ("sympy", "networkx", "huggingface_hub.hf_api", "requests", "aiohttp", "fastapi", "openai")


def compile_ahead_of_the_other_side() -> None:
    for library in _LIBRARIES:
        with contextlib.suppress(Exception):  # whatever needs it reports the error
            spec = importlib.util.find_spec(library)
            if spec and spec.cached and not os.path.exists(spec.cached):
                importlib.import_module(library)
