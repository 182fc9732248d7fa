"""Finds the tensors that use a storage, and moves them onto another one without changing their identity."""

import gc
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeAlias

import torch

from vllm_overlay_patches.compat.runners import models_of
from vllm_overlay_patches.health.standby.fingerprints import is_plain

SMALLEST_SHARED = 1 << 20
"""Each engine keeps its own smaller parameters. Kernels write to a few of those, such as Marlin's locks."""

Storage: TypeAlias = torch.UntypedStorage


def large(tensors: Iterable[object], device: torch.device) -> list[Storage]:
    """Returns the storages of those tensors that are worth sharing, each of them once."""
    plain: Iterable[Any] = filter(is_plain, tensors)
    found = dict.fromkeys(each.untyped_storage() for each in plain if each.device == device)
    return [each for each in found if each.nbytes() >= SMALLEST_SHARED]


def parameters_of(worker: Any) -> list[torch.Tensor]:
    return [each for model in models_of(worker).values() for each in model.parameters()]


def users() -> dict[Storage, list[torch.Tensor]]:
    """Returns every tensor in this process by its storage. A layer may keep a view of a weight anywhere."""
    found = defaultdict(list)
    for tensor in filter(is_plain, gc.get_objects()):
        if torch._C._has_storage(tensor):
            found[tensor.untyped_storage()].append(tensor)
    return found


def move(tensors: Iterable[torch.Tensor], to: torch.Tensor) -> None:
    for tensor in tensors:
        with torch.inference_mode(tensor.is_inference()):
            tensor.data = view(to.untyped_storage(), *layout_of(tensor))


def layout_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()


def view(storage: Storage, dtype: torch.dtype, *geometry: Any) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *geometry)
