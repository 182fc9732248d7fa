"""Runs vLLM's Triton kernels in Triton's interpreter, each as one launch that a CUDA graph can record."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from vllm_overlay_patches.fakes import interpreter
from vllm_overlay_patches.fakes.fake_gpu.graphs import kernel


def install() -> None:
    """Call once the model is loaded, which imports its kernels."""
    interpreter.adapt_to_vllms_kernels()
    interpreter.follow_aliases()
    executor: Any = importlib.import_module("triton.runtime.interpreter").GridExecutor
    executor.__call__ = kernel(executor.__call__)
    autotuner: Any = importlib.import_module("triton.runtime.autotuner").Autotuner
    autotuner.run = _run_the_first_configuration
    np.nanargmax = _argmax_that_takes_nan
    for name, module in list(sys.modules.items()):
        if name.startswith("vllm.") and name.endswith(".chunk_delta_h"):
            vars(module)["range"] = _range_of_castable_indices


def _run_the_first_configuration(autotuner: Any, *args: Any, **kwargs: Any) -> Any:
    autotuner.best_config = autotuner.configs[0]
    return autotuner.fn.run(*args, **kwargs, **autotuner.best_config.all_kwargs())


def _argmax_that_takes_nan(values: Any, **how: Any) -> Any:
    """The interpreter's argmax raises if every value is NaN, where a GPU returns some index."""
    return np.where(np.isnan(values), -np.inf, values).argmax(**how)


class _CastableIndex(int):
    """In a compiled kernel a loop's index is a tensor, but the interpreter makes it a plain integer."""

    def to(self, _: object) -> int:
        return self


def _range_of_castable_indices(*bounds: int) -> Iterator[int]:
    return map(_CastableIndex, range(*bounds))
