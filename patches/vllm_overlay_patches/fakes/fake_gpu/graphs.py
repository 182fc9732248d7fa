"""CUDA graph capture and replay.

A replay runs the operations that were recorded, on the memory that they had then, and none of the Python that
chose them. It also overwrites the outputs of the other graphs in its memory pool, as a real replay may.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from vllm.config import CUDAGraphMode
from vllm.forward_context import get_forward_context, is_forward_context_available

_graphs_by_pool: dict[object, list["Graph"]] = defaultdict(list)
_capturing: list["Graph"] = []
_warming_up: list[bool] = []
_splitting_ops: set[str] = set()


class Graph:
    """Takes the place of `torch.cuda.CUDAGraph`."""

    def __init__(self, *_: object, **__: object) -> None:
        self.pool: object = None
        self._operations: list[tuple[Callable[[], object], list[torch.Tensor]]] = []
        self._allocations: set[int] = set()
        self._released_outputs: list[torch.Tensor] = []

    def capture_begin(self, pool: object = None, **_: object) -> None:
        self.pool = object() if pool is None else pool
        _graphs_by_pool[self.pool].append(self)
        _capturing.append(self)
        _RECORDER.__enter__()

    def capture_end(self) -> None:
        _RECORDER.__exit__(None, None, None)
        _capturing.pop()

    def record_launch(self, launch: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._operations.append((_bound(launch, args, kwargs), []))

    def record_op(self, op: Any, args: Any, kwargs: Any) -> Any:
        """An op is also run, since its caller needs the tensors that it returns."""
        again = _bound(op, args, kwargs)
        result = op(*args, **kwargs)
        outputs = [each.detach() for each in _tensors_in(result)]
        allocations = set(map(_address, outputs)) - set(map(_address, _tensors_in((args, kwargs))))
        self._allocations |= allocations
        if allocations or (op._schema.is_mutable and torch.Tag.inplace_view not in op.tags):
            self._operations.append((again, outputs))
        return result

    def release(self, output: torch.Tensor) -> None:
        if _address(output) in self._allocations and output.is_floating_point():
            self._released_outputs.append(output)

    def replay(self) -> None:
        for other in _graphs_by_pool[self.pool]:
            for output in other._released_outputs:
                output.fill_(1.0)
        for operation, outputs in self._operations:
            for recorded, computed in zip(outputs, _tensors_in(operation()), strict=False):
                if recorded.data_ptr() != computed.data_ptr():
                    recorded.copy_(computed)

    def reset(self) -> None:
        self._operations.clear()


def _tensors_in(values: object) -> list[torch.Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def _address(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _bound(function: Callable[..., Any], args: Any, kwargs: Any) -> Callable[[], object]:
    # An alias keeps the shape that the tensor has at this moment.
    args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
    return functools.partial(function, *args, **kwargs)


class _Recorder(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "vllm" and not _splits_piecewise_graphs(op):
            # vLLM's custom ops are Python functions, and a graph holds only what they launch.
            with self:
                return op._op_dk(torch._C.DispatchKey.CPU, *args, **(kwargs or {}))
        return _capturing[-1].record_op(op, args, kwargs or {})


_RECORDER = _Recorder()


def _splits_piecewise_graphs(op: Any) -> bool:
    """Such an op runs between the pieces, so its Python does run in each replay."""
    mode = get_forward_context().cudagraph_runtime_mode if is_forward_context_available() else None
    return mode == CUDAGraphMode.PIECEWISE and op._schema.name in _splitting_ops


@contextlib.contextmanager
def capture(graph: Graph, pool: object = None, *_: object, **__: object) -> Iterator[None]:
    """Takes the place of `torch.cuda.graph`."""
    graph.capture_begin(pool)
    try:
        yield
    finally:
        graph.capture_end()


def is_capturing() -> bool:
    return bool(_capturing)


def weak_ref_tensors(outputs: Any) -> Any:
    """vLLM keeps only weak references to a graph's outputs, which gives their memory back to the pool."""
    for graph in _capturing:
        for output in _tensors_in(outputs):
            graph.release(output)
    return outputs


@contextlib.contextmanager
def warming_up() -> Iterator[None]:
    """The runs before a capture compute nothing that is used, so their kernels are left out to save time."""
    _warming_up.append(True)
    try:
        yield
    finally:
        _warming_up.pop()


def kernel(function: Callable[..., Any]) -> Callable[..., None]:
    """Makes a function one launch. As on a GPU, a capture records it without running it."""

    @functools.wraps(function)
    def launch(*args: Any, **kwargs: Any) -> None:
        if torch._C._len_torch_dispatch_stack():
            with _disable_current_modes():
                _capturing[-1].record_launch(function, args, kwargs)
        elif not _warming_up:
            function(*args, **kwargs)

    return launch


def use_piecewise_graphs(module: Any, *_: object, **__: object) -> None:
    """Takes the place of compiling a module, of which only the piecewise graphs matter here."""
    from vllm.compilation.cuda_graph import CUDAGraphWrapper  # once `weak_ref_tensors` is in place

    _splitting_ops.update(module.vllm_config.compilation_config.splitting_ops or ())
    module.do_not_compile = True
    module.forward = CUDAGraphWrapper(module.forward, module.vllm_config, CUDAGraphMode.PIECEWISE)
