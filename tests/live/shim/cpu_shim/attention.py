"""Paged causal attention in torch. A cache is [block, head, position in block, channel]."""

import importlib
from itertools import pairwise

import torch


def install():
    ops = importlib.import_module("vllm.v1.attention.backends.cpu_attn").ops
    ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    ops.cpu_attn_reshape_and_cache = store
    ops.cpu_attention_with_kv_cache = attend


def store(keys, values, key_cache, value_cache, slots, *_, **__):
    block_size = key_cache.shape[2]
    for row, slot in enumerate(slots.tolist()):
        if slot >= 0:
            block, position = divmod(slot, block_size)
            key_cache[block, :, position] = keys[row]
            value_cache[block, :, position] = values[row]


def attend(
    *, query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, scale, **features
):
    _refuse_other_attention(**features)
    for blocks, length, (first, end) in zip(
        block_table, seq_lens.tolist(), pairwise(query_start_loc.tolist()), strict=False
    ):
        if first < end and length:
            visible = torch.ones(end - first, length, dtype=torch.bool).tril(length - (end - first))
            output[first:end] = torch.nn.functional.scaled_dot_product_attention(
                query[first:end].movedim(1, 0),
                _history(key_cache, blocks, length),
                _history(value_cache, blocks, length),
                attn_mask=visible,
                scale=scale,
                enable_gqa=True,
            ).movedim(0, 1)


def _history(cache, blocks, length):
    used = blocks[: -(-length // cache.shape[2])].long()
    return cache[used].movedim(1, 0).flatten(1, 2)[:, :length]


def _refuse_other_attention(causal, sliding_window, softcap, alibi_slopes, s_aux, **_):
    if (
        not causal
        or softcap
        or sliding_window not in (-1, (-1, -1))
        or alibi_slopes is not None
        or s_aux is not None
    ):
        raise NotImplementedError("the shim has only full causal attention")
