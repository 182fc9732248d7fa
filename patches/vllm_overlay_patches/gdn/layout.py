"""A Gated DeltaNet layer's caches, and where a speculative step reads and writes them.

A request has one slot for each token of a full draft. With n tokens accepted last step:

- its convolution window is in its first slot, from row n - 1;
- its Mamba state is in its n-th slot. This step leaves the state after token t in slot t.

In the shapes: B requests, T tokens, a convolution of width W, and H key heads of size K, each with
R value heads of size V.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

NORM_EPSILON = 1e-6
_NULL_SLOT = 0  # vLLM never gives it to a request


class UnknownLayout(ValueError):
    pass


@dataclass(frozen=True)
class Layer:
    """One tensor-parallel rank's share of a layer."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    interleaved: bool
    """The projections are [q k v z] and [b a] for each key head in turn, not once for all heads."""
    conv_weight: Tensor  # [channels, W]
    conv_bias: Tensor | None
    activation: str | None
    a_log: Tensor
    dt_bias: Tensor
    conv_state: Tensor  # [slots, W - 2 + T, channels]
    recurrent_state: Tensor  # [slots, value heads, V, K]

    @property
    def channels(self) -> int:
        return 2 * self.key_heads * self.key_size + self.value_heads * self.value_size


class Plan:
    """The indices of one step, which all layers with the same slots share.

    `starts` are the requests' boundaries among the speculative tokens, and `positions` those tokens' places
    in the batch. A request with no tokens, or whose first slot is 0 or -1, is padding.
    """

    def __init__(
        self, starts: Tensor, slots: Tensor, accepted: Tensor, positions: Tensor, width: int
    ) -> None:
        starts, slots, self.positions = starts.long(), slots.long().contiguous(), positions.long()
        count, drafted = len(positions), slots.shape[1]
        numbers = torch.arange(max(count, width - 2 + drafted), device=slots.device)
        tokens, window_rows = numbers[:drafted], numbers[: width - 2 + drafted]
        first = starts[:-1, None]
        lengths = (starts[1:, None] - first) * (slots[:, :1] > _NULL_SLOT)
        real = lengths > 0
        slots = slots * real
        resumed = (accepted[:, None] - 1).clamp(0, drafted - 1) * real  # none accepted: nothing has moved
        last_real = tokens.minimum(lengths - 1).clamp(min=0)

        self.lengths = lengths[:, 0]
        self.inputs = self.positions[(first + last_real).clamp(max=count - 1)]  # [B, T]
        self.padding = (tokens >= lengths)[..., None]  # [B, T, 1]
        self.state_from = slots.gather(1, resumed)[:, 0]
        self.state_to = slots.gather(1, last_real).T.contiguous()  # [T, B]
        self.window_slot = slots[:, :1]
        self.window_from = resumed + numbers[: width - 1]
        self.window_to = window_rows.minimum(lengths + (width - 3)).clamp(min=0)
        self.window_kept = self.window_to + real  # padding puts back what it read
        self.requests = torch.arange(len(slots), device=slots.device)[:, None]
        self.request_of = torch.searchsorted(starts[1:], numbers[:count], right=True).clamp(
            max=len(slots) - 1
        )
        self.token_of = (numbers[:count] - starts[self.request_of]).clamp(max=drafted - 1)
        self.closed_gate = torch.full((1,), -torch.inf, dtype=torch.float32, device=slots.device)
        self.least_norm = torch.full((), NORM_EPSILON**0.5, dtype=torch.float32, device=slots.device)


def check(layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor) -> None:
    conv, heads = layer.conv_state, layer.value_heads
    rows = plan.window_to.shape[1]
    shapes = {
        "convolution cache": (conv.shape[1:], (max(rows, *conv.shape[1:2]), layer.channels)),
        "recurrent cache": (layer.recurrent_state.shape[1:], (heads, layer.value_size, layer.key_size)),
        "convolution weight": (layer.conv_weight.shape[1:], (plan.window_from.shape[1] + 1,)),
        "qkvz projection": (qkvz.shape[1:], (layer.channels + heads * layer.value_size,)),
        "ba projection": (ba.shape[1:], (2 * heads,)),
    }
    for name, (found, expected) in shapes.items():
        if found != expected:
            raise UnknownLayout(f"each entry of the GDN {name} is {tuple(found)}, and must be {expected}")
    for cached in (conv, layer.recurrent_state):
        if cached.dtype not in (torch.float32, torch.bfloat16, torch.float16):
            raise UnknownLayout(f"a GDN cache is {cached.dtype}, and must be fp32, bf16 or fp16")
    if layer.activation not in (None, "silu", "swish"):
        raise UnknownLayout(f"the GDN activation is {layer.activation!r}, and must be silu")


@cache
def flat_order(heads: int, key_size: int, channels: int, width: int, device: torch.device) -> Tensor:
    """Returns the column of each channel in an interleaved projection."""
    by_head = torch.arange(width, device=device).view(heads, -1)[:, : channels // heads]
    return torch.cat([part.flatten() for part in by_head.tensor_split([key_size, 2 * key_size], dim=1)])
