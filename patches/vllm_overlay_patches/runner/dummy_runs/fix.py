"""A dummy run uses the block tables and slot mappings that the last real step left behind."""

from typing import Any

import torch

from vllm_overlay import Target
from vllm_overlay_patches.compat.probes import runner as probes
from vllm_overlay_patches.compat.probes import scheduler as scheduler_probes
from vllm_overlay_patches.compat.runners import V1Runner

_DUMMY_RUN = "GPUModelRunner._dummy_run"
_MOVE_ROW, _DUMMY_TABLES = "BlockTable.move_row", "BlockTables.get_dummy_block_tables"


def clear_vacated_rows(target: Target) -> None:
    """The V1 runner clears the row of a request that leaves, but not that of one which moves up."""
    probes.leaves_a_moved_row_behind.require(target)
    target.after(_MOVE_ROW, _clear_the_source, watch=False)


def clear_dummy_tables(target: Target) -> None:
    probes.reuses_block_tables_in_dummy_runs.require(target)
    target.after(_DUMMY_TABLES, _point_at_the_null_block, watch=False)


def clear_slot_mappings(target: Target) -> None:
    scheduler_probes.is_a_tested_scheduler.require(target)
    probes.reuses_slots_in_dummy_runs.require(target)
    target.before(_DUMMY_RUN, _map_no_slots, watch=False)


def _map_no_slots(runner: V1Runner) -> None:
    with torch.inference_mode():
        for table in runner.input_batch.block_table.block_tables:
            table.slot_mapping.gpu.fill_(-1)  # the kernels skip such a slot, and a real step maps its own


def _clear_the_source(_: None, table: Any, src: int, tgt: int) -> None:
    if src != tgt:
        table.clear_row(src)


def _point_at_the_null_block(tables: tuple[torch.Tensor, ...]) -> None:
    for table in tables:
        table.zero_()  # in place, since CUDA graphs read these buffers
