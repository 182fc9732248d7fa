"""One speculative step of a Gated DeltaNet layer: in a compiled kernel, or failing that in torch."""

from torch import Tensor

from vllm_overlay_patches.gdn import in_torch, trial
from vllm_overlay_patches.gdn.layout import Layer, Plan, UnknownLayout, check

__all__ = ["SCRATCH_BYTES", "Layer", "Plan", "UnknownLayout", "copy_output_gate", "step"]

SCRATCH_BYTES = 256 << 20
"""The most recurrent state that torch holds in fp32 at once. A larger batch is done in parts."""
_STATE_WORTH_A_COMPILE = 1 << 16


def step(
    layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor, out: Tensor, in_place: bool | None = None
) -> None:
    """Advances both caches, and fills the speculative tokens' rows of `out`: [tokens, value heads, V].

    `in_place` asks for a compiled kernel, which copies no state. Only a tiny layer on a CPU does not ask
    by default.
    """
    check(layer, plan, qkvz, ba)
    if in_place is None:
        in_place = not qkvz.is_cpu or layer.recurrent_state[0].numel() >= _STATE_WORTH_A_COMPILE
    compiled = _in_numba if qkvz.is_cpu else _in_triton
    trusted = in_place and trial.passes(compiled, _in_torch, layer, plan, qkvz, ba, out)
    (compiled if trusted else _in_torch)(layer, plan, qkvz, ba, out)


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


def _in_numba(layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor, out: Tensor) -> None:
    from vllm_overlay_patches.gdn import in_numba

    (in_numba.step if in_numba.takes(layer, qkvz) else _in_torch)(layer, plan, qkvz, ba, out)
