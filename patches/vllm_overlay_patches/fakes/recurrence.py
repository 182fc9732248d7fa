"""A reference Gated DeltaNet, one request and one token at a time, against which kernels are tested."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Layer:
    """Nothing here comes from the fallback, since this is its judge."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    interleaved: bool
    conv_weight: Tensor
    conv_bias: Tensor | None
    a_log: Tensor
    dt_bias: Tensor
    conv_state: Tensor
    recurrent_state: Tensor


def unpack(layer: Layer, qkvz: Tensor, ba: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The convolution's input, z, b and a, each with the heads in order."""
    groups = layer.key_heads if layer.interleaved else 1
    keys, values = layer.key_heads * layer.key_size // groups, layer.value_heads * layer.value_size // groups
    q, k, v, z = (
        part.flatten(1) for part in qkvz.unflatten(1, (groups, -1)).split([keys, keys, values, values], 2)
    )
    b, a = (part.flatten(1) for part in ba.unflatten(1, (groups, -1)).chunk(2, 2))
    return torch.cat([q, k, v], 1), z.unflatten(1, (layer.value_heads, -1)), b, a


def next_token(layer: Layer, state: Tensor, window: Tensor, b: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """The new state and the output, from the last W inputs."""
    mixed = torch.einsum("wc,cw->c", window.float(), layer.conv_weight.float())
    if layer.conv_bias is not None:
        mixed = mixed + layer.conv_bias
    keys = layer.key_heads * layer.key_size
    q, k, v = functional.silu(mixed).tensor_split([keys, 2 * keys])
    query, key = (_unit_vectors(layer, each) for each in (q, k))
    forgetting = layer.a_log.float().exp() * functional.softplus(a.float() + layer.dt_bias.float())
    state = state * (-forgetting).exp().view(-1, 1, 1)
    surprise = v.view(layer.value_heads, -1, 1) - state @ key
    state = state + b.float().sigmoid().view(-1, 1, 1) * surprise * key.mT
    return state, (state @ query).squeeze(2) / layer.key_size**0.5


def _unit_vectors(layer: Layer, flat: Tensor) -> Tensor:
    heads = flat.view(layer.key_heads, -1, 1)
    heads = heads / (heads.square().sum(1, keepdim=True) + 1e-6).sqrt()
    return heads.repeat_interleave(layer.value_heads // layer.key_heads, 0)


def continue_from(
    layer: Layer, history: Tensor, state: Tensor, inputs: tuple[Tensor, Tensor, Tensor]
) -> tuple[Tensor, list[Tensor], Tensor]:
    """All the convolution's inputs, the state after each token, and the outputs."""
    x, b, a = inputs
    seen, states, outputs, state = torch.cat([history, x]), [], [], state.float()
    for t in range(len(x)):
        state, output = next_token(layer, state, seen[t : t + len(history) + 1], b[t], a[t])
        states.append(state)
        outputs.append(output)
    return seen, states, torch.stack(outputs)


def drafts(
    layer: Layer, starts: Tensor, slots: Tensor, accepted: Tensor, qkvz: Tensor, ba: Tensor, out: Tensor
) -> None:
    """The rows of a speculative step, with the caches laid out as vLLM's Triton kernels have them."""
    x, _, b, a = unpack(layer, qkvz, ba)
    past = layer.conv_weight.shape[1] - 1
    for row in range(len(slots)):
        begin, end, first = int(starts[row]), int(starts[row + 1]), int(slots[row, 0])
        if begin == end or first <= 0:
            continue
        resumed = max(int(accepted[row]) - 1, 0)
        history = layer.conv_state[first, resumed : resumed + past]
        state = layer.recurrent_state[int(slots[row, resumed])]
        seen, states, out[begin:end] = continue_from(
            layer, history, state, (x[begin:end], b[begin:end], a[begin:end])
        )
        layer.conv_state[first, : len(seen) - 1] = seen[1:]
        for t, state in enumerate(states):
            layer.recurrent_state[int(slots[row, t])] = state


def plain(
    layer: Layer, starts: Tensor, slots: Tensor, resumes: Tensor | None, qkvz: Tensor, ba: Tensor, out: Tensor
) -> None:
    """Prefills and decodes. Without `resumes`, every row goes on from its slot."""
    x, _, b, a = unpack(layer, qkvz, ba)
    past = layer.conv_weight.shape[1] - 1
    for row, (begin, end) in enumerate(pairwise(starts.tolist())):
        history, state = layer.conv_state[int(slots[row]), :past], layer.recurrent_state[int(slots[row])]
        if resumes is not None and not resumes[row]:
            history.zero_()
            state.zero_()
        seen, states, out[begin:end] = continue_from(
            layer, history, state, (x[begin:end], b[begin:end], a[begin:end])
        )
        history.copy_(seen[-past:])
        state.copy_(states[-1])
