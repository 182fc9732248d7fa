"""Digests of weights. The sums are taken on the weights' own device, at the speed of its memory."""

import hashlib
from typing import Any

import torch

from vllm_overlay_patches.compat.runners import models_of
from vllm_overlay_patches.health.standby.messages import Fingerprints

_BYTES_IN_A_SUM = 4096


def of_worker(worker: Any) -> Fingerprints:
    found = {}
    for path, model in models_of(worker).items():
        for name, weight in model.named_parameters(path, remove_duplicate=False):
            found[name] = f"{weight.dtype} {tuple(weight.shape)}"
            if is_plain(weight):
                layout = f" {weight.stride()} {weight.storage_offset()} "
                found[name] += layout + of_bytes(bytes_of(weight.untyped_storage()))
    return found


def of_bytes(data: torch.Tensor) -> str:
    whole = len(data) // _BYTES_IN_A_SUM * _BYTES_IN_A_SUM
    digest = hashlib.blake2b(data[whole:].cpu().numpy().tobytes(), digest_size=16)
    if whole:
        sums = data[:whole].view(torch.int64).view(-1, _BYTES_IN_A_SUM // 8).sum(dim=1)
        digest.update(sums.cpu().numpy().tobytes())
    return f"{len(data)}-{digest.hexdigest()}"


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.int8, device=storage.device).set_(storage)


def is_plain(value: object) -> bool:
    """Tells whether this is a tensor whose contents are simply the bytes of its storage."""
    kind: Any = type(value)
    tensor: Any = value
    return bool(
        issubclass(kind, torch.Tensor)
        and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not torch.nn.parameter.is_lazy(tensor)
        and tensor.layout == torch.strided
        and not tensor.is_meta
    )
