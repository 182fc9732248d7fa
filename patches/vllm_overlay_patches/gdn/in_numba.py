"""The step for a CPU. A few rows of a state take all their tokens while they are in the nearest cache.

numba has no half types, so caches and projections come as their bits. A bf16 is the upper half of an fp32.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numba.extending
import numpy
import torch
from llvmlite import ir
from torch import Tensor

from vllm_overlay_patches.gdn.layout import NORM_EPSILON, Layer, Plan, flat_order

Array = Any
_BITS = {torch.float32: torch.uint32, torch.bfloat16: torch.uint16}
_ROWS_AT_ONCE = 4  # so that one row's sums need not wait for another's
_LINE_BYTES = 64
# Sums may be reordered, but a NaN must stay one.
_compiled: Callable[[Callable[..., None]], Callable[..., None]] = numba.njit(
    fastmath={"reassoc", "contract"}, error_model="numpy"
)


def takes(layer: Layer, qkvz: Tensor) -> bool:
    tensors = layer.conv_state, layer.recurrent_state, qkvz
    return all(each.dtype in _BITS and each[0].is_contiguous() for each in tensors)


def step(layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor, out: Tensor) -> None:
    batch, tokens = plan.inputs.shape
    if layer.interleaved:
        qkvz = qkvz.index_select(
            1, flat_order(layer.key_heads, layer.key_size, layer.channels, qkvz.shape[1], qkvz.device)
        )
    mixed = torch.empty(batch, tokens, layer.channels, dtype=torch.float32)
    bias = mixed.new_zeros(layer.channels) if layer.conv_bias is None else layer.conv_bias.float()
    taps = layer.conv_weight.T.to(torch.float32, memory_format=torch.contiguous_format)
    indices = _arrays(plan.lengths, plan.inputs, plan.window_slot[:, 0], plan.window_from)
    _convolve(*_memory(layer.conv_state), *_memory(qkvz), *indices, *_arrays(taps, bias, mixed))
    if layer.activation:
        torch.nn.functional.silu(mixed, inplace=True)
    gates = ba.float().unflatten(1, (layer.key_heads if layer.interleaved else 1, 2, -1)).transpose(1, 2)
    answers = mixed.new_zeros(batch, tokens, layer.value_heads, layer.value_size)
    block = math.gcd(layer.value_size, _ROWS_AT_ONCE)
    _recur(
        *_memory(layer.recurrent_state),
        *indices[:2],
        *_arrays(
            plan.state_from,
            plan.state_to,
            mixed,
            gates.flatten(2),
            layer.a_log.float(),
            layer.dt_bias.float(),
            answers,
        ),
        # Scratch, from torch because numba aligns its own for narrower vectors.
        *_arrays(mixed.new_empty(block, layer.key_size), mixed.new_empty(tokens, 2, layer.key_size)),
    )
    rows = answers.to(out.dtype).flatten(0, 1).index_select(0, plan.request_of * tokens + plan.token_of)
    out.index_copy_(0, plan.positions, rows)


def _arrays(*tensors: Tensor) -> list[Array]:
    return [each.detach().contiguous().numpy() for each in tensors]


def _memory(rows: Tensor) -> tuple[Array, int]:
    """One run of bits and the step between rows: numba vectorises only what it knows to be contiguous."""
    length = (len(rows) - 1) * rows.stride(0) + rows[0].numel()
    return rows.detach().as_strided((length,), (1,)).view(_BITS[rows.dtype]).numpy(), rows.stride(0)


@_compiled
def _convolve(
    cache: Array,
    slot_stride: int,
    fresh: Array,
    token_stride: int,
    lengths: Array,
    inputs: Array,
    slots: Array,
    window_from: Array,
    taps: Array,
    bias: Array,
    mixed: Array,
) -> None:
    width, channels = taps.shape
    window = numpy.empty((width - 1 + inputs.shape[1], channels), numpy.float32)
    for b in range(len(lengths)):
        if lengths[b]:
            own = slots[b] * slot_stride
            for row in range(width - 1):
                _load(cache, own + window_from[b, row] * channels, window[row])
            for t in range(lengths[b]):
                _load(fresh, inputs[b, t] * token_stride, window[width - 1 + t])
                for c in range(channels):
                    mixed[b, t, c] = bias[c]
                for tap in range(width):
                    for c in range(channels):
                        mixed[b, t, c] += window[t + tap, c] * taps[tap, c]
            for row in range(lengths[b] + width - 2):
                _store(window[row + 1], cache, own + row * channels)


@_compiled
def _recur(
    cache: Array,
    slot_stride: int,
    lengths: Array,
    inputs: Array,
    sources: Array,
    targets: Array,
    mixed: Array,
    gates: Array,
    a_log: Array,
    dt_bias: Array,
    answers: Array,
    state: Array,
    pairs: Array,
) -> None:
    batch, tokens, heads, rows = answers.shape
    (block, size), flat = state.shape, state.reshape(-1)
    keys = (mixed.shape[2] - heads * rows) // 2
    kept, strength = numpy.empty(tokens, numpy.float32), numpy.empty(tokens, numpy.float32)
    corrections = numpy.empty(block, numpy.float32)
    for b, head in numpy.ndindex(batch, heads):
        at = head // (heads * size // keys) * size
        for t in range(lengths[b]):
            _scale(mixed[b, t, at : at + size], size**-0.5, pairs[t, 0])
            _scale(mixed[b, t, keys + at : keys + at + size], 1.0, pairs[t, 1])
            rate = numpy.logaddexp(0, gates[inputs[b, t], 1, head] + dt_bias[head])
            kept[t] = math.exp(-math.exp(a_log[head]) * rate)
            strength[t] = 1 / (1 + math.exp(-gates[inputs[b, t], 0, head]))
        for first in range(0, rows if lengths[b] else 0, block):
            row = head * rows + first
            source = sources[b] * slot_stride + row * size
            _load(cache, source, flat)
            for t in range(lengths[b]):
                decay, target = kept[t], targets[t, b] * slot_stride + row * size
                for v in range(block):
                    if t == 0:
                        _fetch(cache, source + (block + v) * size, size)
                    known = numpy.float32(0)
                    for k in range(size):
                        known += state[v, k] * pairs[t, 1, k]
                    corrections[v] = (mixed[b, t, 2 * keys + row + v] - decay * known) * strength[t]
                for v in range(block):
                    _fetch(cache, target + (block + v) * size, size)
                    answer, correction = numpy.float32(0), corrections[v]
                    for k in range(size):
                        state[v, k] = new = decay * state[v, k] + correction * pairs[t, 1, k]
                        answer += new * pairs[t, 0, k]
                    answers[b, t, head, first + v] = answer
                _store(flat, cache, target)


@_compiled
def _scale(vector: Array, length: float, result: Array) -> None:
    total = numpy.float32(NORM_EPSILON)
    for k in range(len(vector)):
        total += vector[k] * vector[k]
    factor = numpy.float32(length / math.sqrt(total))
    for k in range(len(vector)):
        result[k] = vector[k] * factor


# An unsigned index spares the test for a negative one, which would stop vectorising.
@_compiled
def _load(memory: Array, start: int, values: Array) -> None:
    for k in range(len(values)):
        bits = numpy.uint32(memory[numpy.uint64(start + k)])
        values[k] = numpy.uint32(bits if memory.itemsize == 4 else bits << 16).view(numpy.float32)


@_compiled
def _store(values: Array, memory: Array, start: int) -> None:
    """To the nearest, and ties to even, as torch rounds."""
    for k in range(len(values)):
        bits = numpy.float32(values[k]).view(numpy.uint32)
        rounded = numpy.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        memory[numpy.uint64(start + k)] = bits if memory.itemsize == 4 else rounded


@_compiled
def _fetch(memory: Array, start: int, count: int) -> None:
    """Without this hint the arithmetic and the memory take turns. It is harmless past the end."""
    for offset in range(0, count * memory.itemsize, _LINE_BYTES):
        _prefetch(memory.ctypes.data + numpy.uint64(start * memory.itemsize + offset))


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        read, keep, data = number(0), number(3), number(1)
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind),
            [builder.inttoptr(arguments[0], pointer), read, keep, data],
        )

    return numba.void(address), emit
