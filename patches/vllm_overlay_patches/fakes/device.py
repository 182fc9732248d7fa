"""A fake device in host memory, so that any build of vLLM can be configured without using a real one."""

import importlib
from typing import Any

import torch
import vllm.platforms
from vllm.platforms.interface import UnspecifiedPlatform

_MEMORY_BYTES = 16 << 30


class HostPlatform(UnspecifiedPlatform):
    device_type = "cpu"
    dispatch_key = "CPU"

    @classmethod
    def current_device(cls) -> torch.device:
        return torch.device("cpu")

    @classmethod
    def num_compute_units(cls, device_id: int = 0) -> int:
        return 1

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def get_accelerator_view_from_cpu_tensor(cls, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    @classmethod
    def mem_get_info(cls) -> tuple[int, int]:
        return _MEMORY_BYTES, _MEMORY_BYTES


def become_the_platform() -> None:
    vllm.platforms._current_platform = HostPlatform()
    never_pin_memory()
    # Selecting the V2 runner requires Triton, which vLLM turns off when it finds no driver.
    vars(importlib.import_module("vllm.config.vllm"))["HAS_TRITON"] = True


def never_pin_memory() -> None:
    for factory in ("full", "zeros", "ones", "empty", "tensor"):
        setattr(torch, factory, _never_pinned(getattr(torch, factory)))
    torch.Tensor.pin_memory = lambda tensor: tensor


def keep_runner_buffers_on_host() -> None:
    """The V2 runner keeps its request tables in host memory that the GPU maps."""
    buffers = vars(importlib.import_module("vllm.v1.worker.gpu.buffer_utils"))
    buffers["is_uva_available"] = lambda: True
    for device in ("accelerator", "cuda"):
        buffers[f"get_{device}_view_from_cpu_tensor"] = lambda tensor: tensor


def _never_pinned(factory: Any) -> Any:
    def make(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)  # pinning needs a driver
        return factory(*args, **kwargs)

    return make
