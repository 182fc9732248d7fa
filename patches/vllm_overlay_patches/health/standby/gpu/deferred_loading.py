"""Lets a standby run vLLM's own loader, although the GPU has no room for a second copy of the model.

A large parameter gives up its memory as it is registered, and the loader's copies into it are only recorded.
Their sources are views of the checkpoint's mapped files. When a layer is processed, or anything else needs
a parameter, it gets memory and the copies are made. The result is then exchanged for the shared weight.

So every value that the loader derives is computed from real weights, as in any other engine.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vllm_overlay_patches.common import cgroup
from vllm_overlay_patches.health.standby import fingerprints
from vllm_overlay_patches.health.standby.gpu import storages
from vllm_overlay_patches.health.standby.gpu.shared_weights import SharedWeights
from vllm_overlay_patches.health.standby.gpu.storages import Storage

_aten = torch.ops.aten
_ALLOCATIONS = (_aten.empty.memory_format, _aten.zeros.default)
_WRITES = (_aten.copy_.default, _aten.fill_.Scalar, _aten.fill_.Tensor, _aten.zero_.default)
_INITIALISATIONS = (_aten.uniform_.default, _aten.normal_.default)
_LEAST_HOST_MEMORY = 1 << 30


@dataclasses.dataclass
class _Deferred:
    nbytes: int
    writes: list[tuple[Any, tuple[Any, ...], Any]] = dataclasses.field(default_factory=list)
    """Each write's op, the layout of its destination, and its other arguments."""


class DeferredLoading(TorchDispatchMode):
    def __init__(self, shared: SharedWeights, device: torch.device) -> None:
        super().__init__()
        self._shared, self._device = shared, device
        self._constructing = 0
        self._unwritten: WeakSet[Storage] = WeakSet()
        self._deferred: WeakKeyDictionary[Storage, _Deferred] = WeakKeyDictionary()

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        with self, register_module_parameter_registration_hook(self._note_parameter):
            yield

    def construct(self, initialize_model: Callable[[], Any]) -> Any:
        self._constructing += 1  # a multimodal model constructs its language model in the same way
        try:
            return initialize_model()
        finally:
            self._constructing -= 1
            self._unwritten.clear()

    @contextlib.contextmanager
    def processing(self, layer: torch.nn.Module, vllms_context: Any) -> Iterator[Any]:
        """A Triton kernel reads memory unseen by torch, so the layer's weights are filled in beforehand."""
        for storage in self._deferred_among(list(layer.parameters())):
            # A drafter's embedding may never be loaded, and is then replaced by the target's.
            if self._deferred[storage].writes:
                self._fill(storage)
        with vllms_context as entered:
            yield entered
        self.share(layer)

    def share(self, layer: torch.nn.Module) -> None:
        tensors = [*layer.parameters(), *layer.buffers(), *vars(layer).values()]
        for storage in storages.large(layer.parameters(), self._device):
            self._shared.exchange(storage, tensors)

    def finish(self, worker: Any) -> None:
        """Handles the weights that no layer has processed, and the views that still use a private copy."""
        users = storages.users()
        weights = storages.large(storages.parameters_of(worker), self._device)
        pending = list(dict.fromkeys([*self._shared.replaced, *weights, *self._deferred]))
        del weights
        while pending:
            storage = pending.pop(0)
            self._fill(storage)
            self._shared.exchange(storage, users.pop(storage, ()))

    def __torch_dispatch__(self, op: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands = tree_leaves((args, kwargs))
        deferred = self._deferred_among(operands)
        if deferred and self._constructing and op in _INITIALISATIONS:
            return args[0]  # the checkpoint overwrites these random values
        if deferred and op in _WRITES and self._can_record(args):
            self._record(op, args[0], args[1:])
            return args[0]
        if deferred and (op.is_view or _reads_no_values(op, kwargs)):
            result = self._with_empty_memory(deferred, lambda: op(*args, **kwargs))
            # An op such as `reshape` returns a view only when it can.
            if _reads_no_values(op, kwargs) or _storages_of(tree_leaves(result)) <= set(deferred):
                return result
        for storage in deferred:
            self._fill(storage)
        if self._unwritten and not op.is_view:
            self._unwritten -= _storages_of(operands)
        result = op(*args, **kwargs)
        if self._constructing and op in _ALLOCATIONS:
            self._unwritten.update(storages.large([result], self._device))
        return result

    def _note_parameter(self, _: object, __: str, parameter: torch.Tensor | None) -> None:
        for storage in storages.large([parameter], self._device):
            if storage in self._unwritten:
                self._unwritten.remove(storage)
                self._deferred[storage] = _Deferred(storage.nbytes())
                storage.resize_(0)

    def _deferred_among(self, values: list[Any]) -> list[Storage]:
        return [each for each in _storages_of(values) if each in self._deferred]

    def _can_record(self, args: Any) -> bool:
        """A source on the GPU would take the memory that is being saved."""
        sources = [each for each in args[1:] if isinstance(each, torch.Tensor)]
        return not self._deferred_among(sources) and all(each.device.type == "cpu" for each in sources)

    def _record(self, op: Any, destination: torch.Tensor, arguments: Any) -> None:
        # A checkpoint that is not mapped from its files piles up in host memory.
        if destination.nbytes >= storages.SMALLEST_SHARED and cgroup.spare_bytes() < _LEAST_HOST_MEMORY:
            raise MemoryError("the host is running out of memory")
        write = op, storages.layout_of(destination), arguments
        self._deferred[destination.untyped_storage()].writes.append(write)

    def _with_empty_memory(self, deferred: list[Storage], call: Callable[[], Any]) -> Any:
        """torch checks a view against the size of its storage."""
        try:
            for storage in deferred:
                storage.resize_(self._deferred[storage].nbytes)
            return call()
        finally:
            for storage in deferred:
                storage.resize_(0)

    def _fill(self, storage: Storage) -> None:
        if deferred := self._deferred.pop(storage, None):
            storage.resize_(deferred.nbytes)
            with torch.no_grad():
                fingerprints.bytes_of(storage).zero_()
                for op, layout, arguments in deferred.writes:
                    op(storages.view(storage, *layout), *arguments)


def _storages_of(values: list[Any]) -> set[Storage]:
    return {each.untyped_storage() for each in values if fingerprints.is_plain(each)}


def _reads_no_values(op: Any, kwargs: dict[str, Any]) -> bool:
    name = op.overloadpacket.__name__
    return name.endswith("_like") or name.startswith("new_") or str(kwargs.get("device")) == "meta"
