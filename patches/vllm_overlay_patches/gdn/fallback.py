"""One speculative step of a Gated DeltaNet layer, in torch alone, on any device.

A request has one slot for each token of a full draft. With n tokens accepted last step:

- its convolution window is in its first slot, from row n - 1;
- its recurrent state is in its n-th slot. This step leaves the state after token t in slot t.

Nothing here waits for the device, and shapes never depend on values. So short drafts are padded with
tokens that change nothing, and whose writes repeat the last real token's.

In the shapes: B requests, T tokens, a convolution of width W, and H key heads of size K, each with
R value heads of size V.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

SCRATCH_BYTES = 256 << 20
"""The most recurrent state that an accelerator holds in fp32 at once. A larger batch is done in parts."""
_REQUESTS_IN_CACHE = 4
_NULL_SLOT = 0  # vLLM never gives it to a request
_NORM_EPSILON = 1e-6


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
        starts, slots, self.positions = starts.long(), slots.long(), positions.long()
        count, drafted = len(positions), slots.shape[1]
        numbers = torch.arange(max(count, width - 2 + drafted), device=slots.device)
        tokens, window_rows = numbers[:drafted], numbers[: width - 2 + drafted]
        first = starts[:-1, None]
        lengths = (starts[1:, None] - first) * (slots[:, :1] > _NULL_SLOT)
        real = lengths > 0
        slots = slots * real
        resumed = (accepted[:, None] - 1).clamp(0, drafted - 1) * real  # none accepted: nothing has moved
        last_real = tokens.minimum(lengths - 1).clamp(min=0)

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
        self.least_norm = torch.full((), _NORM_EPSILON**0.5, dtype=torch.float32, device=slots.device)


def step(
    layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor, out: Tensor, in_place: bool | None = None
) -> None:
    """Advances both caches, and fills the speculative tokens' rows of `out`: [tokens, value heads, V].

    `in_place` works on the cache a few requests at a time, which suits a CPU and is the default there.
    """
    _check(layer, plan, qkvz, ba)
    batch, tokens = plan.inputs.shape
    heads, size = layer.key_heads, layer.key_size
    mixed = _convolve(layer, plan, qkvz)
    pairs = (
        mixed[..., : 2 * heads * size].view(batch, tokens, 2, heads, size).permute(0, 3, 1, 2, 4).contiguous()
    )
    pairs /= torch.linalg.vector_norm(pairs, dim=-1, keepdim=True).hypot_(
        plan.least_norm
    )  # [B, H, T, q k, K]
    values = mixed[..., 2 * heads * size :].view(batch, tokens, heads, -1, layer.value_size).transpose(1, 2)
    strength, decay = _gates(layer, plan, ba)
    advance = _advance_in_place if (qkvz.is_cpu if in_place is None else in_place) else _advance_copies
    recalled = advance(layer.recurrent_state, plan, _Tokens(pairs, values, strength, decay))
    answers = recalled[plan.request_of, :, plan.token_of, 0].mul_(size**-0.5)
    out.index_copy_(0, plan.positions, answers.flatten(1, 2).to(out.dtype))


def copy_output_gate(layer: Layer, qkvz: Tensor, z: Tensor) -> None:
    """Fills `z`, which is shaped as `out`, for all tokens."""
    groups = layer.key_heads if layer.interleaved else 1
    gate = qkvz.unflatten(1, (groups, -1))[: len(z), :, layer.channels // groups :]
    z.view(len(z), groups, -1).copy_(gate)


def _check(layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor) -> None:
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


def _convolve(layer: Layer, plan: Plan, qkvz: Tensor) -> Tensor:
    """[B, T, channels] in fp32."""
    if layer.interleaved:
        columns = _flat_order(layer.key_heads, layer.key_size, layer.channels, qkvz.shape[1], qkvz.device)
        fresh = qkvz[plan.inputs[..., None], columns]
    else:
        fresh = qkvz[:, : layer.channels][plan.inputs]
    fresh.masked_fill_(plan.padding, 0)  # a closed gate would still let a NaN through
    cache = layer.conv_state
    window = torch.cat([cache[plan.window_slot, plan.window_from], fresh], dim=1)
    cache[plan.window_slot, plan.window_to] = window[plan.requests, plan.window_kept].to(cache.dtype)
    window, taps, tokens = window.float(), layer.conv_weight.T, fresh.shape[1]
    if taps.is_cpu:  # it vectorises only contiguous operands of one type
        taps = taps.float().contiguous()
    mixed = (
        window[:, :tokens] * taps[0]
        if layer.conv_bias is None
        else (torch.addcmul(layer.conv_bias, window[:, :tokens], taps[0]))
    )
    for offset in range(1, len(taps)):
        mixed.addcmul_(window[:, offset : offset + tokens], taps[offset])
    return functional.silu(mixed, inplace=True) if layer.activation else mixed


@cache
def _flat_order(heads: int, key_size: int, channels: int, width: int, device: torch.device) -> Tensor:
    by_head = torch.arange(width, device=device).view(heads, -1)[:, : channels // heads]
    return torch.cat([part.flatten() for part in by_head.tensor_split([key_size, 2 * key_size], dim=1)])


def _gates(layer: Layer, plan: Plan, ba: Tensor) -> tuple[Tensor, Tensor]:
    """How much each token writes, and how much of the state it keeps: [B, H, T, R, 1] each."""
    raw = torch.where(plan.padding, plan.closed_gate, ba[plan.inputs])  # writes nothing and keeps all
    groups = layer.key_heads if layer.interleaved else 1
    b, a = (half.flatten(2) if groups == 1 else half for half in raw.unflatten(2, (groups, 2, -1)).unbind(3))
    rates = functional.softplus(a + layer.dt_bias.view(a.shape[2:]))
    decay = torch.pow(1 / math.e, rates.mul_(layer.a_log.float().exp().view(a.shape[2:])))
    shape = (*plan.inputs.shape, layer.key_heads, -1, 1)
    return b.sigmoid().view(shape).transpose(1, 2), decay.view(shape).transpose(1, 2)


@dataclass(frozen=True)
class _Tokens:
    pairs: Tensor  # [B, H, T, 2, K]: each token's unit query and key
    values: Tensor  # [B, H, T, R, V]
    strength: Tensor
    decay: Tensor

    def part(self, rows: slice) -> "_Tokens":
        return _Tokens(self.pairs[rows], self.values[rows], self.strength[rows], self.decay[rows])

    def corrections(self, recalled: Tensor) -> list[Tensor]:
        """What each token adds along its key, [B, H, R, V] each.

        `recalled` is [B, H, T, 2, R, V]: the starting state's answer to each query and key. Bringing those up
        to date is far cheaper than asking each new state, and leaves the outputs in the queries' places.
        """
        overlaps = self.pairs.flatten(2, 3) @ self.pairs[:, :, :, 1].mT
        overlaps = overlaps.unflatten(2, (-1, 2))[..., None, None]  # [B, H, T, 2, T, 1, 1]
        found = []
        for t in range(recalled.shape[2]):
            ahead = recalled[:, :, t:].mul_(self.decay[:, :, t, None, None])
            found.append((self.values[:, :, t] - ahead[:, :, 0, 1]).mul_(self.strength[:, :, t]))
            ahead.addcmul_(overlaps[:, :, t:, :, t], found[-1][:, :, None, None])
        return found


def _advance_copies(states: Tensor, plan: Plan, tokens: _Tokens) -> Tensor:
    """A few large operations, whatever the batch. The copy is freed, so the next layer reuses its memory."""
    batch, heads, count, groups, size = tokens.values.shape
    at_once = max(1, SCRATCH_BYTES // (4 * states[0].numel()))
    parts = []
    for start in range(0, batch, at_once):
        rows = slice(start, start + at_once)
        part = tokens.part(rows)
        state = states.index_select(0, plan.state_from[rows]).float().unflatten(1, (heads, groups))
        recalled = part.pairs.flatten(2, 3) @ state.flatten(2, 3).mT
        parts.append(recalled.view(-1, heads, count, 2, groups, size))
        for t, correction in enumerate(part.corrections(parts[-1])):
            state.mul_(part.decay[:, :, t, :, None])
            state.addcmul_(correction[..., None], part.pairs[:, :, t, 1, None, None])
            states.index_copy_(0, plan.state_to[t, rows], state.flatten(1, 2).to(states.dtype))
        del state
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _advance_in_place(states: Tensor, plan: Plan, tokens: _Tokens) -> Tensor:
    """Each new state is computed straight into its slot, from one that is still in the processor's cache."""
    batch, heads, count, groups, size = tokens.values.shape
    slots = states.unflatten(1, (heads, groups))
    recalled = tokens.pairs.new_empty(batch, heads, count, 2, groups, size)
    widened = states.dtype != torch.float32
    scratch = tokens.pairs.new_empty(_REQUESTS_IN_CACHE * widened, *slots.shape[1:])
    sources, targets = plan.state_from.tolist(), plan.state_to.T.tolist()
    for start in range(0, batch, _REQUESTS_IN_CACHE):
        rows = slice(start, start + _REQUESTS_IN_CACHE)
        part, starting = tokens.part(rows), []
        for row, source in enumerate(sources[rows]):
            starting.append(scratch[row].copy_(slots[source]) if widened else slots[source])
            answers = starting[row].flatten(1, 2) @ part.pairs[row].flatten(1, 2).mT  # the quicker way round
            recalled[start + row].view(heads, 2 * count, -1).copy_(answers.mT)
        corrections = part.corrections(recalled[rows])
        for row, state in enumerate(starting):
            for t, target in enumerate(filter(None, dict.fromkeys(targets[start + row]))):  # the real tokens
                state = torch.mul(
                    state, part.decay[row, :, t, :, None], out=state if widened else slots[target]
                )
                state.addcmul_(corrections[t][row, ..., None], part.pairs[row, :, t, 1, None, None])
                if widened:
                    slots[target].copy_(state)
    return recalled
