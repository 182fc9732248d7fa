"""The step in torch alone, on any device. `layout` explains the shapes.

Nothing here waits for the device, and shapes never depend on values. So short drafts are padded with
tokens that change nothing, and whose writes repeat the last real token's.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vllm_overlay_patches.gdn.layout import Layer, Plan, flat_order


def step(layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor, out: Tensor, scratch_bytes: int) -> None:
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
    recalled = _advance(layer.recurrent_state, plan, _Tokens(pairs, values, strength, decay), scratch_bytes)
    answers = recalled[plan.request_of, :, plan.token_of, 0].mul_(size**-0.5)
    out.index_copy_(0, plan.positions, answers.flatten(1, 2).to(out.dtype))


def _convolve(layer: Layer, plan: Plan, qkvz: Tensor) -> Tensor:
    """Returns the convolution's output as [B, T, channels], in fp32."""
    if layer.interleaved:
        columns = flat_order(layer.key_heads, layer.key_size, layer.channels, qkvz.shape[1], qkvz.device)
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


def _gates(layer: Layer, plan: Plan, ba: Tensor) -> tuple[Tensor, Tensor]:
    """Returns how much each token writes, and how much of the state it keeps, as [B, H, T, R, 1] each."""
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


def _advance(states: Tensor, plan: Plan, tokens: _Tokens, scratch_bytes: int) -> Tensor:
    """This takes a few large operations for any batch. The next layer reuses the memory of the copy."""
    batch, heads, count, groups, size = tokens.values.shape
    at_once = max(1, scratch_bytes // (4 * states[0].numel()))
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
