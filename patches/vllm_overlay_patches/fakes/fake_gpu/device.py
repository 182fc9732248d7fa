"""Makes torch and vLLM take host memory for a CUDA device."""

import importlib
import os
import sys
from typing import Any

import torch
import vllm.platforms

from vllm_overlay_patches.fakes import cuda, interpreter

_MEMORY_BYTES = 16 << 30
_ATTENTION_BACKEND = "vllm.v1.attention.backends.triton_attn.TritonAttentionBackend"


def become_the_platform() -> None:
    os.environ["VLLM_USE_FLASHINFER_SAMPLER"] = "0"
    # vLLM turns Triton off if it finds no driver, unless it is told that no device is visible.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    sys.modules["flashinfer"] = None  # type: ignore[assignment]  # so that vLLM does not find it
    torch.compiler.set_stance("force_eager")
    interpreter.switch_on()
    copies = importlib.import_module(f"{__package__}.copies")
    copies.install()
    _fake_torch_cuda(copies)
    cuda.become_the_platform()
    platform: Any = type(vllm.platforms.current_platform)
    platform.device_type, platform.dispatch_key, platform.dist_backend = "cpu", "CPU", "gloo"
    platform.is_pin_memory_available = staticmethod(lambda: True)
    platform.get_current_memory_usage = staticmethod(lambda *_: 0)
    platform.manual_seed_all = platform.set_device = staticmethod(_do_nothing)
    platform.get_attn_backend_cls = staticmethod(lambda *_, **__: _ATTENTION_BACKEND)  # a drafter's too
    if torch_ops := getattr(vllm.platforms.Platform, "get_default_ir_op_priority", None):
        platform.get_default_ir_op_priority = torch_ops
    platform.graph_pool_handle = staticmethod(object)
    graphs = importlib.import_module(f"{__package__}.graphs")
    torch.cuda.CUDAGraph, torch.cuda.graph = graphs.Graph, graphs.capture
    torch.cuda.is_current_stream_capturing = graphs.is_capturing
    utilities: Any = importlib.import_module("vllm.utils.torch_utils")
    utilities._current_stream_tls.value = torch.cuda.current_stream()
    utilities.weak_ref_tensors = graphs.weak_ref_tensors
    torch.ops._C.weak_ref_tensor = torch.ops._C.get_cuda_view_from_cpu_tensor = lambda tensor: tensor
    compiled = importlib.import_module("vllm.compilation.wrapper").TorchCompileWithNoGuardsWrapper
    compiled.__init__ = graphs.use_piecewise_graphs


def _do_nothing(*_: object, **__: object) -> None:
    pass


def _fake_torch_cuda(copies: Any) -> None:
    stream = copies.Stream()
    torch.Event = torch.cuda.Event = copies.Event
    torch.Stream = torch.cuda.Stream = copies.Stream
    torch.Tensor.record_stream = _do_nothing
    torch.Tensor.is_cuda = True
    torch.cuda.stream = torch.cuda.device = torch.accelerator.device_index = copies.Stream
    torch.cuda.graph_pool_handle = object
    torch.cuda.mem_get_info = torch.accelerator.get_memory_info = lambda *_: (_MEMORY_BYTES, _MEMORY_BYTES)
    torch.accelerator.current_device_index = torch.cuda.current_device = lambda: 0
    for module in (torch.cuda, torch.accelerator):
        module.current_stream = module.default_stream = lambda *_, **__: stream
        module.synchronize = lambda *_: stream.synchronize()
        module.set_stream = module.empty_cache = module.reset_peak_memory_stats = _do_nothing
    # A CUDA generator counts its draws, and vLLM winds it back after a prefill chunk.
    torch.Generator = type(
        "Generator", (torch.Generator,), {"get_offset": lambda _: 4, "set_offset": _do_nothing}
    )
