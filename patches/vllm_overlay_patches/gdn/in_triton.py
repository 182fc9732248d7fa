"""The speculative GDN step as two Triton kernels, which read each state once and write it once a token."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vllm_overlay_patches.gdn.layout import NORM_EPSILON, Layer, Plan, flat_order

_CHANNELS_AT_ONCE = 256
_STATE_ROWS_AT_ONCE = 32


def step(layer: Layer, plan: Plan, qkvz: Tensor, ba: Tensor, out: Tensor) -> None:
    (batch, tokens), width = plan.inputs.shape, layer.conv_weight.shape[1]
    mixed = qkvz.new_empty(batch, tokens, layer.channels, dtype=torch.float32)
    sizes = layer.key_heads, layer.key_size, layer.channels, qkvz.shape[1]
    _convolve[batch, triton.cdiv(layer.channels, _CHANNELS_AT_ONCE)](
        *(mixed, plan.lengths, plan.inputs, plan.window_slot, plan.window_from),
        flat_order(*sizes, qkvz.device) if layer.interleaved else None,
        *(qkvz, *qkvz.stride()),
        *(layer.conv_state, *layer.conv_state.stride()),
        *(layer.conv_weight, *layer.conv_weight.stride()),
        layer.conv_bias,
        SILU=bool(layer.activation),
        TOKENS=tokens,
        WIDTH=width,
        CHANNELS=layer.channels,
        ROWS=triton.next_power_of_2(width - 2 + tokens),
        COLUMNS=_CHANNELS_AT_ONCE,
    )
    _recur[batch, layer.value_heads, triton.cdiv(layer.value_size, _STATE_ROWS_AT_ONCE)](
        *(mixed, plan.lengths, plan.inputs, plan.state_from, plan.state_to, layer.a_log, layer.dt_bias),
        *(ba, *ba.stride()),
        *(layer.recurrent_state, *layer.recurrent_state.stride()),
        *(out, *out.stride()),
        TOKENS=tokens,
        KEY_HEADS=layer.key_heads,
        VALUE_HEADS=layer.value_heads,
        GATES_IN_A_RUN=layer.value_heads // (layer.key_heads if layer.interleaved else 1),
        KEY_SIZE=layer.key_size,
        VALUE_SIZE=layer.value_size,
        SCALE=layer.key_size**-0.5,
        EPSILON=NORM_EPSILON,
        ROWS=_STATE_ROWS_AT_ONCE,
        COLUMNS=triton.next_power_of_2(layer.key_size),
    )


# No argument depends on the batch, so one compile serves every step.
@triton.jit  # type: ignore[untyped-decorator]
def _convolve(  # type: ignore[no-untyped-def]
    mixed,
    lengths,
    inputs,
    slots,
    window_from,
    columns,
    qkvz,
    token_stride,
    column_stride,
    cache,
    slot_stride,
    row_stride,
    channel_stride,
    weight,
    weight_stride,
    tap_stride,
    bias,
    SILU: tl.constexpr,
    TOKENS: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    request = tl.program_id(0)
    length = tl.load(lengths + request)
    if length > 0:
        row = tl.arange(0, ROWS)[:, None]
        channel = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        exists = channel < CHANNELS
        column = channel
        if columns is not None:
            column = tl.load(columns + channel, mask=exists, other=0)
        fresh = qkvz + column * column_stride
        own = cache + tl.load(slots + request * TOKENS) * slot_stride + channel * channel_stride
        old = own + tl.load(window_from + request * (WIDTH - 1)) * row_stride
        places = inputs + request * TOKENS
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        if bias is not None:
            total += tl.load(bias + channel, mask=exists, other=0).to(tl.float32)
        for tap in tl.static_range(WIDTH):
            values = _window(row + tap, old, row_stride, fresh, token_stride, places, length, exists, WIDTH)
            factor = tl.load(weight + channel * weight_stride + tap * tap_stride, mask=exists, other=0)
            total += values * factor.to(tl.float32)
        if SILU:
            total = total / (1 + tl.exp(-total))
        tl.store(mixed + (request * TOKENS + row) * CHANNELS + channel, total, mask=exists & (row < length))
        kept = _window(row + 1, old, row_stride, fresh, token_stride, places, length, exists, WIDTH)
        tl.debug_barrier()  # other threads may still be reading the rows that this one writes
        tl.store(own + row * row_stride, kept, mask=exists & (row < length + WIDTH - 2))


@triton.jit  # type: ignore[untyped-decorator]
def _window(row, old, row_stride, fresh, token_stride, places, length, exists, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    """Loads rows of the cached convolution window, followed by the step's tokens."""
    token = row - (WIDTH - 1)
    is_fresh = (token >= 0) & (token < length)
    place = tl.load(places + token, mask=is_fresh, other=0)
    cached = tl.load(old + row * row_stride, mask=exists & (token < 0), other=0).to(tl.float32)
    new = tl.load(fresh + place * token_stride, mask=exists & is_fresh, other=0).to(tl.float32)
    return tl.where(token < 0, cached, new)


@triton.jit  # type: ignore[untyped-decorator]
def _recur(  # type: ignore[no-untyped-def]
    mixed,
    lengths,
    inputs,
    sources,
    targets,
    a_log,
    dt_bias,
    ba,
    token_stride,
    gate_stride,
    cache,
    slot_stride,
    head_stride,
    row_stride,
    column_stride,
    out,
    out_token_stride,
    out_head_stride,
    out_row_stride,
    TOKENS: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    VALUE_HEADS: tl.constexpr,
    GATES_IN_A_RUN: tl.constexpr,
    KEY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    SCALE: tl.constexpr,
    EPSILON: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    request, head = tl.program_id(0), tl.program_id(1)
    length = tl.load(lengths + request)
    if length > 0:
        row, column = tl.program_id(2) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
        is_row, is_column = row < VALUE_SIZE, column < KEY_SIZE
        tile = cache + head * head_stride + row[:, None] * row_stride + column[None, :] * column_stride
        in_tile = is_row[:, None] & is_column[None, :]
        state = tl.load(tile + tl.load(sources + request) * slot_stride, mask=in_tile, other=0).to(tl.float32)
        tl.debug_barrier()  # the source is one of the targets
        keys = KEY_HEADS * KEY_SIZE
        query_at = head // (VALUE_HEADS // KEY_HEADS) * KEY_SIZE + column
        b_at = ba + (head + head // GATES_IN_A_RUN * GATES_IN_A_RUN) * gate_stride
        speed = tl.exp(tl.load(a_log + head).to(tl.float32))
        shift = tl.load(dt_bias + head).to(tl.float32)
        token = 0
        while token < length:
            own = mixed + (request * TOKENS + token) * (2 * keys + VALUE_HEADS * VALUE_SIZE)
            query = tl.load(own + query_at, mask=is_column, other=0)
            key = tl.load(own + keys + query_at, mask=is_column, other=0)
            value = tl.load(own + 2 * keys + head * VALUE_SIZE + row, mask=is_row, other=0)
            query *= SCALE / tl.sqrt(tl.sum(query * query) + EPSILON)
            key /= tl.sqrt(tl.sum(key * key) + EPSILON)
            place = tl.load(inputs + request * TOKENS + token)
            b = tl.load(b_at + place * token_stride).to(tl.float32)
            a = tl.load(b_at + place * token_stride + GATES_IN_A_RUN * gate_stride).to(tl.float32) + shift
            state *= tl.exp(-speed * (tl.maximum(a, 0) + tl.log(1 + tl.exp(-tl.abs(a)))))
            correction = (value - tl.sum(state * key[None, :], 1)) / (1 + tl.exp(-b))
            state += correction[:, None] * key[None, :]
            answer_at = out + place * out_token_stride + head * out_head_stride + row * out_row_stride
            tl.store(answer_at, tl.sum(state * query[None, :], 1), mask=is_row)
            target = tl.load(targets + token * tl.num_programs(0) + request)
            tl.store(tile + target * slot_stride, state, mask=in_tile)
            token += 1
