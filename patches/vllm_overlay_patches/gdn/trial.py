"""Lets a compiled kernel serve requests only once it has agreed with torch on the actual device."""

import dataclasses
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from vllm_overlay import warn_once
from vllm_overlay.errors import describe
from vllm_overlay.settings import GDN_KERNELS, read_switch
from vllm_overlay_patches.gdn.layout import Layer, Plan

Step = Callable[[Layer, Plan, Tensor, Tensor, Tensor], None]

# These are fractions of the largest value. A 16-bit type is allowed about two of its rounding steps.
_TOLERANCE = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
_verdicts: dict[Hashable, bool] = {}


def passes(
    kernel: Step, reference: Step, layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor, out: Tensor
) -> bool:
    """This synchronizes with the device, but only the first time that it sees a kind of layer."""
    caches = layer.conv_state, layer.recurrent_state
    kind = (
        *(kernel, qkvz.device, plan.inputs.shape[1], layer.key_heads, layer.interleaved, layer.activation),
        *(
            (each.dtype, each.shape[1:], each.stride()[1:])
            for each in (*caches, layer.conv_weight, qkvz, ba, out)
        ),
        layer.conv_bias is None,
    )
    if kind not in _verdicts:
        if qkvz.is_meta or _is_capturing(qkvz.device):
            return False
        _verdicts[kind] = read_switch(GDN_KERNELS, True) and _agrees(
            kernel, reference, layer, plan, qkvz, ba, out
        )
    return _verdicts[kind]


def _is_capturing(device: torch.device) -> bool:
    return bool(getattr(torch.get_device_module(device), "is_current_stream_capturing", bool)())


def _agrees(kernel: Step, reference: Step, layer: Layer, plan: Plan, *tensors: Tensor) -> bool:
    try:
        got, wanted = (_rehearse(each, layer, plan.inputs.shape[1], *tensors) for each in (kernel, reference))
        problem = next(filter(None, map(_difference, got, got.values(), wanted.values())), None)
    except Exception as error:
        problem = describe(error)
    if problem:
        warn_once(f"the GDN fallback runs in plain torch, which is slower, as its kernel failed: {problem}")
    return not problem


def _difference(name: str, got: Tensor, wanted: Tensor) -> str | None:
    share = float((got.float() - wanted.float()).abs().max() / wanted.abs().max())
    return None if share <= _TOLERANCE[got.dtype] else f"its {name} differs from torch's by {share:.1e}"


def _rehearse(step: Step, layer: Layer, tokens: int, *like: Tensor) -> dict[str, Tensor]:
    """Runs a full draft after an acceptance, a token after a rejection, and padding, on scratch caches."""
    device = layer.conv_state.device
    slots = [list(range(tokens, 0, -1)), [tokens + 1] * tokens, [0] * tokens]
    indices = [0, tokens, tokens + 1, tokens + 1], slots, [tokens, 1, 1], list(range(1, tokens + 2))
    starts, table, accepted, positions = (torch.tensor(each, device=device) for each in indices)
    window, state, qkvz, ba, out = (
        _noise(each, tokens + 2) for each in (layer.conv_state, layer.recurrent_state, *like)
    )
    plan = Plan(starts, table, accepted, positions, layer.conv_weight.shape[1])
    step(dataclasses.replace(layer, conv_state=window, recurrent_state=state), plan, qkvz, ba, out)
    return {"output": out[1:], "convolution cache": window, "recurrent cache": state}


def _noise(like: Tensor, rows: int) -> Tensor:
    """Returns data with the layout of `like`. Drawing random numbers would change what requests sample."""
    size = 1 + sum(
        (length - 1) * stride for length, stride in zip(like.shape[1:], like.stride()[1:], strict=True)
    )
    values = torch.arange(rows * size, dtype=torch.float32, device=like.device).sqrt_().mul_(1000).sin_()
    return values.to(like.dtype).as_strided((rows, *like.shape[1:]), (size, *like.stride()[1:]))
