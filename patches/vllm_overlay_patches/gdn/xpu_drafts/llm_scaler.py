"""Intel's llm-scaler 0.14 builds, whose `forward_xpu` projects, refuses drafts and calls the kernel.

Their projections differ by build and by quantization, so the method itself must run. It is shown a batch of
prefills, which steers it past the refusal and its ESIMD decode paths, and its kernel call is caught.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vllm_overlay import Function, Target
from vllm_overlay_patches.compat import xpu_kernels
from vllm_overlay_patches.compat.probes import runner as probes

_KERNEL = "gdn_attention"
_ROW_ARGUMENTS = (
    "num_prefills",
    "num_decodes",
    "has_initial_state",
    "non_spec_query_start_loc",
    "non_spec_state_indices_tensor",
    "num_actual_tokens",
)

_stock_forwards: dict[int, Function] = {}


def serve_drafts(target: Target) -> None:
    probes.is_llm_scaler_without_drafts.require(target)
    _register_op()
    for name in xpu_kernels.llm_scaler_layers_in(target):
        target.wrap(f"{name}.forward_xpu", _with_drafts, ["self", "hidden_states", "output"])


def _with_drafts(stock_forward: Function) -> Function:
    key = len(_stock_forwards)
    _stock_forwards[key] = stock_forward

    def forward_xpu(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.num_spec and not torch.compiler.is_compiling():
            return _forward(self, functools.partial(stock_forward, self, *args, **kwargs))
        if self.num_spec and len(args) + len(kwargs) == 2:  # a trace would keep one step's metadata for ever
            return torch.ops.vllm_overlay.gdn_forward_xpu(*args, **kwargs, layer_name=self.prefix, key=key)
        return stock_forward(self, *args, **kwargs)

    return forward_xpu


@functools.cache
def _register_op() -> None:
    def forward(hidden_states: Tensor, output: Tensor, layer_name: str, key: int) -> None:
        module = _context().no_compile_layers[layer_name]
        _forward(module, functools.partial(_stock_forwards[key], module, hidden_states, output))

    torch.library.custom_op("vllm_overlay::gdn_forward_xpu", forward, mutates_args=["output"])


def _context() -> Any:
    from vllm.forward_context import get_forward_context

    return get_forward_context()


def _forward(module: Any, stock_forward: Callable[[], object]) -> object:
    from vllm_overlay_patches.gdn import xpu_batches  # few of the servers that import this file need it

    context = _context()
    metadata = xpu_batches.metadata_of(module, context)
    if not xpu_batches.has_drafts(metadata):
        return stock_forward()
    kernels = torch.ops._xpu_C
    kernel, caught = getattr(kernels, _KERNEL), []

    def catch(out: Tensor, z: Tensor, qkvz: Tensor, ba: Tensor, *sizes: int, **options: Any) -> None:
        def native(plain: Any, *tensors: Tensor) -> None:
            kernel(*tensors, *sizes, **options | {name: getattr(plain, name) for name in _ROW_ARGUMENTS})

        caches = options["conv_state"], _as_the_kernel_reads(options["ssm_state"], module)
        layer = xpu_batches.describe_layer(module, caches, interleaved=not options.get("reorder_input"))
        xpu_batches.run(module, layer, metadata, context, (out, z, qkvz, ba), native)
        caught.append(True)

    prefills = dataclasses.replace(metadata, spec_sequence_masks=None, num_prefills=1, num_decodes=0)
    setattr(kernels, _KERNEL, catch)
    try:
        with xpu_batches.showing(prefills, module, context):
            result = stock_forward()
    finally:
        setattr(kernels, _KERNEL, kernel)
    if not caught:
        raise RuntimeError(f"{module.prefix} ran drafts without calling {_KERNEL}, so the step is wrong")
    return result


def _as_the_kernel_reads(states: Tensor, module: Any) -> Tensor:
    """vLLM 0.14 declares a head's state [K, V], while the SYCL kernel keeps [V, K] in the same memory."""
    key, value = module.head_k_dim, module.head_v_dim
    return states.view(*states.shape[:2], value, key) if states.shape[2:] == (key, value) else states
