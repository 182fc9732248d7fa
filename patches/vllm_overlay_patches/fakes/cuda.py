"""vLLM's CUDA platform with no card behind it: enough to configure, import and plan, not to run a kernel."""

import importlib
import importlib.machinery
import importlib.util
import sys
from types import SimpleNamespace
from typing import Any

import torch
import vllm.platforms
from vllm.platforms.interface import DeviceCapability

# These need the driver's library.
_EXTENSIONS = ("_C", "_C_stable_libtorch", "_moe_C", "_moe_C_stable_libtorch")
_ATTENTION_EXTENSIONS = ("vllm_flash_attn._vllm_fa2_C", "vllm_flash_attn._vllm_fa3_C")
_PLAIN_COMMUNICATOR = "vllm.distributed.device_communicators.base_device_communicator.DeviceCommunicatorBase"

card = SimpleNamespace(name="pretend", major=8, minor=9, total_memory=80 << 30, multi_processor_count=128)


def set_capability(major: int, minor: int) -> None:
    card.major, card.minor = major, minor
    platform = type(vllm.platforms.current_platform)
    for name in dir(platform):
        getattr(getattr(platform, name), "cache_clear", lambda: None)()


def become_the_platform() -> None:
    for name in (*_EXTENSIONS, *_ATTENTION_EXTENSIONS):
        empty = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(f"vllm.{name}", None))
        sys.modules.setdefault(empty.__name__, empty)
    _let_code_name_missing_ops()
    base = importlib.import_module("vllm.platforms.cuda").NonNvmlCudaPlatform
    answers = {
        "get_device_capability": lambda *_, **__: DeviceCapability(card.major, card.minor),
        "get_device_name": lambda *_, **__: card.name,
        "get_device_total_memory": lambda *_, **__: card.total_memory,
        "num_compute_units": lambda *_, **__: card.multi_processor_count,
        "device_count": lambda: 8,
        "get_device_communicator_cls": lambda: _PLAIN_COMMUNICATOR,
        "is_pin_memory_available": lambda: False,
    }
    methods = {name: staticmethod(answer) for name, answer in answers.items()}
    vllm.platforms._current_platform = type("PretendCudaPlatform", (base,), methods)()
    torch.cuda.get_device_properties = lambda *_: card
    torch.cuda.get_device_capability = lambda *_: (card.major, card.minor)


class _MissingOp:
    def __init__(self, name: str) -> None:
        self._name = name
        self.default = self

    def __call__(self, *_: Any, **__: Any) -> bool:
        if "support" in self._name:
            return False
        raise NotImplementedError(f"{self._name} needs a real device")


def _let_code_name_missing_ops() -> None:
    namespace: Any = type(torch.ops._C)
    look_up = namespace.__getattr__

    def look_up_or_pretend(self: Any, name: str) -> Any:
        try:
            return look_up(self, name)
        except AttributeError:
            # `torch.ops._C.name` succeeds, while `hasattr(torch.ops._C, "name")` stays false.
            caller = sys._getframe(1).f_code
            if self is torch.ops._C and name in caller.co_names and name not in caller.co_consts:
                return _MissingOp(name)
            raise

    namespace.__getattr__ = look_up_or_pretend
