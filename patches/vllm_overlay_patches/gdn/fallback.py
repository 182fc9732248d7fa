"""Runs one speculative step of a Gated DeltaNet layer, in Triton kernels or else in plain torch."""

from torch import Tensor

from vllm_overlay_patches.gdn import in_torch, trial
from vllm_overlay_patches.gdn.layout import Layer, Plan, UnknownLayout, check

__all__ = ["SCRATCH_BYTES", "Layer", "Plan", "UnknownLayout", "copy_output_gate", "step"]

SCRATCH_BYTES = 256 << 20
"""The most Mamba state that torch holds in fp32 at once. A larger batch is done in parts."""


def step(layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor, out: Tensor, plain: bool = False) -> None:
    """Advances both caches, and fills the speculative tokens' rows of `out`: [tokens, value heads, V].

    On an accelerator it uses the Triton kernels, which copy no state, unless `plain` is set.
    """
    check(layer, plan, qkvz, ba)
    tensors = layer, plan, qkvz, ba, out
    is_trusted = not plain and has_triton(qkvz) and trial.passes(_in_triton, _in_torch, *tensors)
    (_in_triton if is_trusted else _in_torch)(*tensors)


def has_triton(tensor: Tensor) -> bool:
    return not tensor.is_cpu


def copy_output_gate(layer: Layer, qkvz: Tensor, z: Tensor) -> None:
    """Fills `z`, which is shaped as `out`, for all tokens."""
    groups = layer.key_heads if layer.interleaved else 1
    gate = qkvz.unflatten(1, (groups, -1))[: len(z), :, layer.channels // groups :]
    z.view(len(z), groups, -1).copy_(gate)


def _in_torch(layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor, out: Tensor) -> None:
    in_torch.step(layer, plan, qkvz, ba, out, SCRATCH_BYTES)


def _in_triton(layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor, out: Tensor) -> None:
    from vllm_overlay_patches.gdn import in_triton

    in_triton.step(layer, plan, qkvz, ba, out)
