"""Intel's `gdn_attention` in torch, with checks and the cache layout of the version that vLLM pins."""

import importlib
import sys
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from vllm_overlay.modules import locate
from vllm_overlay.versions import among, vllm_version
from vllm_overlay_patches.fakes import recurrence
from vllm_overlay_patches.fakes.recurrence import Layer

_KERNEL_PACKAGE = ("vllm_xpu_kernels", "vllm_xpu_kernels.flash_attn_interface", "vllm_xpu_kernels.rotary")
# The vLLM releases that pin a kernel with each trait. The patches work these out for themselves.
# Before 0.23, only Intel's builds give it drafts.
_REFUSES_RAGGED_DRAFTS, _MISREADS_RAGGED_DRAFTS, _HAS_A_WINDOW_IN_EACH_SLOT = "0.23-0.30", "-0.22", "-0.28"
MISREAD = "the kernel would read past the end of a shorter draft"

calls: list[SimpleNamespace] = []
"""The options of the latest calls."""


def install() -> None:
    """Installs the fake kernel, and then imports vLLM's real XPU ops."""
    for name in _KERNEL_PACKAGE:
        sys.modules[name] = SimpleNamespace(flash_attn_varlen_func=None, apply_rotary_emb=None)  # type: ignore[assignment]
    torch.ops._xpu_C.gdn_attention = gdn_attention
    if locate("vllm._xpu_ops"):
        importlib.import_module("vllm._xpu_ops")


def gdn_attention(out: Tensor, z: Tensor, qkvz: Tensor, ba: Tensor, *sizes: int, **named: Any) -> None:
    options = SimpleNamespace(**{"num_spec_decodes": 0, "reorder_input": False, **named})
    calls[:] = [*calls[-99:], options]
    key_heads, value_heads, key_size, value_size = sizes
    layer = Layer(
        *(key_heads // options.tp_size, value_heads // options.tp_size, key_size, value_size),
        *(not options.reorder_input, options.conv_weights, options.conv_bias),
        *(options.A_log, options.dt_bias, options.conv_state),
        options.ssm_state.view(*options.ssm_state.shape[:2], value_size, key_size),
    )
    _check(options, {"core_attn_out": out, "z": z, "qkvz": qkvz, "ba": ba})
    z.copy_(recurrence.unpack(layer, qkvz, ba)[1])
    everything = torch.arange(options.num_actual_tokens)
    if options.num_prefills + options.num_decodes:
        tokens = options.non_spec_token_indx if options.num_spec_decodes else everything
        rows = options.non_spec_query_start_loc, options.non_spec_state_indices_tensor
        recurrence.plain(
            layer, *rows, options.has_initial_state, qkvz[tokens], ba[tokens], part := out[tokens]
        )
        out[tokens] = part
    if options.num_spec_decodes:
        tokens = options.spec_token_indx
        _drafts(layer, options, qkvz[tokens], ba[tokens], part := out[tokens])
        out[tokens] = part


def _check(options: Any, tensors: dict[str, Tensor]) -> None:
    for name, tensor in (tensors | vars(options)).items():
        if isinstance(tensor, Tensor) and not name.endswith("_state") and not tensor.is_contiguous():
            raise RuntimeError(f"{name} must be contiguous")
    rows, drafting = options.num_prefills + options.num_decodes, options.num_spec_decodes
    if rows and {len(options.non_spec_query_start_loc) - 1, len(options.non_spec_state_indices_tensor)} != {
        rows
    }:
        raise RuntimeError(f"there must be {rows} rows without drafts")
    if not drafting and len(tensors["qkvz"]) != options.num_actual_tokens:
        raise RuntimeError(f"there must be {options.num_actual_tokens} tokens")
    ragged = drafting and len(options.spec_token_indx) != options.spec_state_indices_tensor.numel()
    if ragged and among(vllm_version(), _MISREADS_RAGGED_DRAFTS):
        raise RuntimeError(MISREAD)
    if ragged and among(vllm_version(), _REFUSES_RAGGED_DRAFTS):
        raise RuntimeError(
            "Expected spec_token == num_spec_decodes * (num_speculative_tokens + 1) to be true"
        )


def _drafts(layer: Layer, options: Any, qkvz: Tensor, ba: Tensor, out: Tensor) -> None:
    starts, slots = options.spec_query_start_loc, options.spec_state_indices_tensor
    accepted = options.num_accepted_tokens
    if not among(vllm_version(), _HAS_A_WINDOW_IN_EACH_SLOT):
        recurrence.drafts(layer, starts, slots, accepted, qkvz, ba, out)
        return
    for row, own in enumerate(slots.tolist()):
        source = own[int(accepted[row]) - 1]
        for token, slot in zip(range(int(starts[row]), int(starts[row + 1])), own, strict=True):
            for cache in (layer.conv_state, layer.recurrent_state):
                cache[slot] = cache[source]
            one = slice(token, token + 1)
            recurrence.plain(
                layer, torch.tensor([0, 1]), torch.tensor([slot]), None, qkvz[one], ba[one], out[one]
            )
            source = slot
