"""Moves GDN states with a Triton kernel, in two launches for all the layers of a KV cache group."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_COLUMNS_AT_ONCE = 8192


# With nothing specialised, the compile at start-up serves every later step.
@triton.jit(do_not_specialize=range(14))  # type: ignore[untyped-decorator]
def _move(  # type: ignore[no-untyped-def]
    cache,
    layer_offsets,
    table,
    rows,
    counts,
    lengths,
    table_stride,
    slot_stride,
    line_stride,
    column_stride,
    lines,
    columns,
    shifts,
    slots,
    COLUMNS_AT_ONCE: tl.constexpr,
):
    row = tl.load(rows + tl.program_id(0))
    ahead = tl.load(counts + row).to(tl.int64) - 1
    if (ahead > 0) & (ahead < slots) & (tl.load(lengths + row) > 1):
        own = table + row * table_stride
        column = tl.program_id(2) * COLUMNS_AT_ONCE + tl.arange(0, COLUMNS_AT_ONCE)
        start = cache + tl.load(layer_offsets + tl.program_id(1)) + column * column_stride
        target = start + tl.load(own).to(tl.int64) * slot_stride
        source = start + tl.load(own + ahead * (1 - shifts)).to(tl.int64) * slot_stride
        source += shifts * ahead * line_stride
        line = 0
        while line < lines:  # upwards, since a shifted window overlaps itself
            values = tl.load(source + line * line_stride, mask=column < columns)
            tl.store(target + line * line_stride, values, mask=column < columns)
            line += 1


class Kernel:
    def __init__(self, dtypes: Sequence[torch.dtype], device: torch.device) -> None:
        """The kernel is compiled now, since vLLM can be set to treat a later compilation as an error."""
        self._device = device
        self._offsets: dict[tuple[int, ...], Tensor] = {}
        window, state = (torch.zeros(1, 1, 1, dtype=dtype, device=device) for dtype in dtypes[:2])
        one = torch.ones(1, dtype=torch.int32, device=device)
        self.move([window], [state], 1, one[None], torch.zeros(1, dtype=torch.long), one, one)

    def move(
        self,
        windows: Any,
        states: Any,
        shifted_rows: int,
        table: Tensor,
        rows: Tensor,
        counts: Tensor,
        lengths: Tensor,
    ) -> None:
        table, counts, lengths = (self._sent(each, torch.int32) for each in (table, counts, lengths))
        batch = table, self._sent(rows, torch.long), counts, lengths, table.stride(0)
        for caches, first, lines, shifts in (
            (windows, windows[0], shifted_rows or windows[0].shape[1], int(shifted_rows > 0)),
            (states, states[0].view(len(states[0]), 1, -1), 1, 0),
        ):
            columns = first.shape[2]
            _move[len(rows), len(caches), -(-columns // _COLUMNS_AT_ONCE)](
                first,
                self._offsets_of(caches),
                *batch,
                *first.stride(),
                lines,
                columns,
                shifts,
                table.shape[1],
                _COLUMNS_AT_ONCE,
            )

    def _offsets_of(self, caches: Sequence[Tensor]) -> Tensor:
        """Returns each cache's distance from the first, in elements. They share a type, shape and stride."""
        first, size = caches[0].data_ptr(), caches[0].element_size()
        offsets = tuple((each.data_ptr() - first) // size for each in caches)
        if offsets not in self._offsets:
            self._offsets[offsets] = self._sent(torch.tensor(offsets, device="cpu"), torch.long)
        return self._offsets[offsets]

    def _sent(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        return values.to(self._device, dtype, non_blocking=True)
