"""A dummy batch takes its block tables and slot mappings as the last real step left them."""

import inspect
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from vllm_overlay import NotNeeded, Target
from vllm_overlay.modules import locate
from vllm_overlay_patches.compat import queues
from vllm_overlay_patches.compat.runners import V1Runner

_DUMMY_RUN = "GPUModelRunner._dummy_run"
_MOVE_ROW, _DUMMY_TABLES = "BlockTable.move_row", "BlockTables.get_dummy_block_tables"


def clear_vacated_rows(target: Target) -> None:
    """The V1 runner clears the row of a request that leaves, but not that of one which moves up."""
    target.find("BlockTable.clear_row")
    rows = np.ones((2, 1), dtype=np.int32)
    table = SimpleNamespace(
        block_table=SimpleNamespace(np=rows), num_blocks_per_row=np.ones(2, dtype=np.int32)
    )
    inspect.unwrap(target.get(_MOVE_ROW))(table, 1, 0)
    if not rows[1].any():
        raise NotNeeded("a row is cleared when its request moves")
    target.after(_MOVE_ROW, _clear_the_source, watch=False)


def clear_dummy_tables(target: Target) -> None:
    if not locate("vllm.v1.worker.gpu.model_states.mamba_hybrid"):
        raise NotNeeded("the V2 runner serves no model with recurrent layers")
    if ".zero_()" in inspect.getsource(inspect.unwrap(target.get(_DUMMY_TABLES))):
        raise NotNeeded("the V2 runner's dummy block tables name only the null block")
    target.after(_DUMMY_TABLES, _point_at_the_null_block, watch=False)


def clear_slot_mappings(target: Target) -> None:
    queues.require_known(target)
    if ".fill_(-1)" in inspect.getsource(inspect.unwrap(target.find(_DUMMY_RUN))):
        raise NotNeeded("a dummy batch's attention layers are given no slots to write to")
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
