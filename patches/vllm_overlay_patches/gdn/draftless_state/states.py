"""Moves a request's GDN state from where its last accepted token left it to where a plain step reads it."""

import inspect
import sys
from typing import Any

import torch
from vllm.model_executor.layers.mamba import mamba_utils

from vllm_overlay_patches.gdn import xpu_kernels


def plain_decode_rows(batch: Any, drafts: Any) -> list[int]:
    """Only a request that sampled last step can have accepted drafts, and it now brings one token."""
    chosen = batch.query_start_loc_cpu.diff() == 1
    if drafts is not None:
        chosen &= drafts < 0
    if (prefilling := getattr(batch, "is_prefilling", None)) is not None and prefilling.is_cpu:
        chosen[: len(prefilling)] &= ~prefilling[: len(chosen)]
    return list(chosen.nonzero().flatten().tolist())


def counts_in(runner: Any) -> Any:
    """From 0.19 the device's counts are kept current, and corrected there. Before, only the host's are."""
    if "num_accepted_tokens" in _prepare_inputs_of(type(runner)).__code__.co_names:
        return runner.num_accepted_tokens.gpu
    return torch.from_numpy(runner.input_batch.num_accepted_tokens_cpu)


def _prepare_inputs_of(runner_class: type) -> Any:
    base = next(each for each in reversed(runner_class.__mro__) if "_prepare_inputs" in vars(each))
    return inspect.unwrap(vars(base)["_prepare_inputs"])


def move_to_first_slot(
    builder: Any, layer_names: list[str], batch: Any, rows: list[int], counts: Any
) -> None:
    accepted = counts[: batch.num_reqs].tolist()
    if not (rows := [row for row in rows if accepted[row] > 1]):
        return
    table = _slots(builder, batch)
    lengths = batch.seq_lens.tolist()
    rows = [row for row in rows if lengths[row] > 1]  # a new request's count may be its predecessor's
    slots = table[rows].long()
    ahead = torch.tensor([accepted[row] - 1 for row in rows], dtype=torch.long, device=table.device)[:, None]
    first, current = slots[:, 0], slots.gather(1, ahead)[:, 0]
    layers = builder.vllm_config.compilation_config.static_forward_context
    for layer in map(layers.get, layer_names):
        if not (caches := _caches(layer)):
            continue
        window, state = caches
        state[first] = state[current]
        if _native_xpu_kernel_ran(layer):
            window[first] = window[current]
        else:
            kept = torch.arange(window.shape[1] - builder.num_spec, device=table.device)
            window[first[:, None], kept] = window[first[:, None], kept + ahead]


def _slots(builder: Any, batch: Any) -> Any:
    """With prefix caching, a request's slots are a stretch of a longer table."""
    select = getattr(sys.modules[type(builder).__module__], "mamba_get_block_table_tensor", None)
    if select is None:
        return batch.block_table_tensor
    mode = builder.vllm_config.cache_config.mamba_cache_mode
    return select(batch.block_table_tensor, batch.seq_lens, builder.kv_cache_spec, mode)


def _caches(layer: Any) -> tuple[Any, Any] | None:
    """The window as [slots, rows, channels], and the state. Kimi's layers share only the builder."""
    if not hasattr(layer, "conv1d") or not getattr(layer, "num_spec", 0):
        return None
    caches = layer.kv_cache
    window, state = caches if isinstance(caches[0], torch.Tensor) else caches[0]  # once a list, by engine
    channels_first = getattr(mamba_utils, "is_conv_state_dim_first", bool)()
    return window.mT if channels_first else window, state


def _native_xpu_kernel_ran(layer: Any) -> bool:
    on_xpu = getattr(getattr(layer, "_forward_method", None), "__name__", "") == "forward_xpu"
    return (
        on_xpu and xpu_kernels.RAN_FALLBACK not in vars(layer) and xpu_kernels.keeps_a_window_in_each_slot()
    )
