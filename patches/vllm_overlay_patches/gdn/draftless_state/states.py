"""Moves a request's GDN state from its last accepted token's slot to the slot that a decode reads."""

import sys
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.mamba import mamba_utils

from vllm_overlay import warning_instead
from vllm_overlay_patches.compat import xpu_kernels
from vllm_overlay_patches.compat.runners import Batch
from vllm_overlay_patches.gdn.draftless_state import counts

# Each check costs a few kernel launches, so they stop after this many steps without draft tokens.
_PLAIN_STEPS_CHECKED = 64


def _plain_decode_rows(batch: Batch, drafts: Tensor | None) -> Tensor:
    """Only a request that sampled in the last step can have accepted drafts, and it now has one token."""
    chosen = batch.query_start_loc_cpu.diff() == 1
    if drafts is not None:
        chosen &= drafts < 0
    if (prefilling := getattr(batch, "is_prefilling", None)) is not None and prefilling.is_cpu:
        chosen[: len(prefilling)] &= ~prefilling[: len(chosen)]
    return chosen.nonzero().flatten()


class Mover:
    """Moves the states of one KV cache group. On an accelerator it never synchronizes with the device."""

    def __init__(self, spec: Any, layer_names: list[str], device: torch.device) -> None:
        self._layer_names, self._plain_steps = list(layer_names), 0
        self.kernel: Any = None
        if device.type != "cpu":
            with warning_instead("gdn-draftless-state has no kernel, so it waits for the device"):
                from vllm_overlay_patches.gdn.draftless_state.kernel import Kernel

                self.kernel = Kernel(spec.dtypes, device)

    def catch_up(
        self, builder: Any, runner: Any, table: Tensor, batch: Batch, accepted: Tensor, drafts: Tensor
    ) -> None:
        """`drafts` is None if no row runs as speculative. Without `accepted`, a V1 runner has the counts."""
        self._plain_steps = 0 if drafts is not None else self._plain_steps + 1
        if self._plain_steps > _PLAIN_STEPS_CHECKED or (accepted is None and runner is None):
            return
        if len(rows := _plain_decode_rows(batch, drafts)):
            accepted = counts.current(runner) if accepted is None else accepted
            self._move(builder, table, batch.seq_lens, rows, accepted)

    def _move(self, builder: Any, table: Tensor, lengths: Tensor, rows: Tensor, accepted: Tensor) -> None:
        """`rows` is on the host. A new request, whose length is 1, may still show its predecessor's count."""
        named = builder.vllm_config.compilation_config.static_forward_context
        layers = {layer: caches for layer in map(named.get, self._layer_names) if (caches := _caches(layer))}
        if not layers:
            return
        windows, states = zip(*layers.values(), strict=True)
        # The XPU's older kernels keep a window in each slot, and all others one long window in the first.
        in_each_slot = _native_xpu_kernel_ran(next(iter(layers)))
        shifted_rows = 0 if in_each_slot else windows[0].shape[1] - builder.num_spec
        move = self.kernel.move if self.kernel else _move_with_torch
        move(windows, states, shifted_rows, _slots(builder, table, lengths), rows, accepted, lengths)


def _move_with_torch(
    windows: Any,
    states: Any,
    shifted_rows: int,
    table: Tensor,
    rows: Tensor,
    accepted: Tensor,
    lengths: Tensor,
) -> None:
    counted, known = accepted.tolist(), lengths.tolist()
    for row in rows.tolist():
        if (ahead := counted[row] - 1) > 0 and known[row] > 1:
            slots = table[row].tolist()
            first, current = slots[0], slots[ahead]
            for window, state in zip(windows, states, strict=True):
                state[first] = state[current]
                if shifted_rows:
                    window[first, :shifted_rows] = window[first, ahead : ahead + shifted_rows].clone()
                else:
                    window[first] = window[current]


def _slots(builder: Any, table: Tensor, lengths: Tensor) -> Tensor:
    """With prefix caching, a request's slots are a slice of a longer block table."""
    if (aligned := getattr(builder, "mamba_aligned_state_indices", None)) is not None:
        return aligned
    select = getattr(sys.modules[type(builder).__module__], "mamba_get_block_table_tensor", None)
    if select is None:
        return table
    return select(table, lengths, builder.kv_cache_spec, builder.vllm_config.cache_config.mamba_cache_mode)


def _caches(layer: Any) -> tuple[Any, Any] | None:
    """Returns the conv state as [slots, rows, channels] and the SSM state, or None for Kimi's layers."""
    if not hasattr(layer, "conv1d") or not getattr(layer, "num_spec", 0):
        return None
    caches = layer.kv_cache
    # older releases keep them for each virtual engine
    window, state = caches if isinstance(caches[0], torch.Tensor) else caches[0]
    if window.ndim != 3:  # not allocated yet
        return None
    channels_first = getattr(mamba_utils, "is_conv_state_dim_first", bool)()
    return window.mT if channels_first else window, state


def _native_xpu_kernel_ran(layer: Any) -> bool:
    on_xpu = getattr(getattr(layer, "_forward_method", None), "__name__", "") == "forward_xpu"
    native = on_xpu and xpu_kernels.RAN_FALLBACK not in vars(layer)
    return native and xpu_kernels.keeps_a_window_in_each_slot()
