"""Places the KV cache in an arena. Both model runners allocate it with `torch.zeros`, as bytes."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class Placement(TorchFunctionMode):
    def __init__(self, kv_cache_config: Any, allocate: Callable[[int], torch.Tensor | None]) -> None:
        """`allocate` may return None, to leave an allocation to torch."""
        super().__init__()
        self._sizes = {each.size for each in kv_cache_config.kv_cache_tensors}
        self._allocate = allocate

    def __torch_function__(self, function: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_bytes = getattr(function, "__name__", "") == "zeros" and kwargs.get("dtype") == torch.int8
        is_the_cache = is_bytes and len(args) == 1 and isinstance(args[0], int) and args[0] in self._sizes
        placed = self._allocate(args[0]) if is_the_cache else None
        return function(*args, **kwargs) if placed is None else placed.zero_()
