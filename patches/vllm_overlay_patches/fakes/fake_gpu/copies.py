"""Streams, events and copies from the device to pinned host memory.

Kernels run as they are launched. A non-blocking copy into a pinned buffer lands either at once, as when the
GPU is ahead of the host, or as late as CUDA allows, which is when the host waits for it.
"""

import contextlib
from collections import deque
from typing import Any

import torch

_copy, _to = torch.Tensor.copy_, torch.Tensor.to
_PINNED = "_fake_gpu_pinned"


class _Copies:
    def __init__(self) -> None:
        self.land_late = False
        """Use this only with async scheduling. Other steps end with a blocking copy that is not faked."""
        self.started = 0
        self._pending: deque[tuple[int, torch.Tensor, torch.Tensor]] = deque()

    def start(self, destination: torch.Tensor, source: torch.Tensor) -> None:
        self.started += 1
        self._pending.append((self.started, destination, source.clone()))

    def land(self, up_to: int | None = None) -> None:
        while self._pending and (up_to is None or self._pending[0][0] <= up_to):
            _, destination, values = self._pending.popleft()
            with torch.inference_mode():
                _copy(destination, values)


copies = _Copies()


class Event:
    def __init__(self, *_: object, **__: object) -> None:
        self._recorded_after = 0

    def record(self, *_: object, **__: object) -> None:
        self._recorded_after = copies.started

    def synchronize(self) -> None:
        copies.land(self._recorded_after)

    def query(self) -> bool:
        self.synchronize()
        return True

    def wait(self, *_: object) -> None:
        """Only the device waits."""


class Stream(contextlib.nullcontext[None]):
    device, cuda_stream = torch.device("cpu"), 0

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    def synchronize(self) -> None:
        copies.land()

    def wait_stream(self, _: object) -> None:
        """Only the device waits."""

    wait_event = wait_stream


def install() -> None:
    for factory in ("empty", "full", "ones", "tensor", "zeros", "empty_like", "zeros_like", "arange"):
        setattr(torch, factory, _noting_pinned_memory(getattr(torch, factory)))
    for factory in ("new_empty", "new_zeros", "new_full"):
        setattr(torch.Tensor, factory, _noting_pinned_memory(getattr(torch.Tensor, factory)))
    torch.Tensor.pin_memory = lambda tensor: _pin(tensor.clone())
    torch.Tensor.is_pinned = _is_pinned
    torch.Tensor.copy_ = _copy_now_or_later
    torch.Tensor.to = _to_other_memory


def _pin(tensor: torch.Tensor) -> torch.Tensor:
    setattr(tensor.untyped_storage(), _PINNED, True)
    return tensor


def _is_pinned(tensor: torch.Tensor) -> bool:
    return hasattr(tensor.untyped_storage(), _PINNED)


def _noting_pinned_memory(factory: Any) -> Any:
    def make(*args: Any, pin_memory: bool = False, **kwargs: Any) -> Any:
        tensor = factory(*args, **kwargs)
        return _pin(tensor) if pin_memory else tensor

    return make


def _copy_now_or_later(destination: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> Any:
    if not (non_blocking and copies.land_late and _is_pinned(destination) and not _is_pinned(source)):
        return _copy(destination, source)
    copies.start(destination, source)
    return destination


def _to_other_memory(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """A transfer makes a new tensor, where torch would return the same one within host memory."""
    return _to(tensor, *args, **kwargs | ({"copy": True} if kwargs.get("non_blocking") else {}))
