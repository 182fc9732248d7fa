"""The V1 runner gives a draft model the first KV cache group's block table, whichever group it is in."""

import copy
from typing import Any

from vllm_overlay import Target
from vllm_overlay_patches.compat.runners import Batch, V1Runner
from vllm_overlay_patches.hook_points.model_step import ATTENTION_METADATA


def use_own_table(target: Target) -> None:
    draft_model = target.find("DraftModelProposer")

    def give(built: tuple[object, Batch | None], runner: V1Runner, slot_mappings: dict[int, Any]) -> object:
        for_layers, for_drafter = built
        if for_drafter is None or not isinstance(getattr(runner, "drafter", None), draft_model):
            return None
        return for_layers, _in_own_group(runner, for_drafter, slot_mappings)

    ATTENTION_METADATA.after(target, give)


def _in_own_group(runner: V1Runner, metadata: Batch, slot_mappings: dict[int, Any]) -> Batch:
    group = getattr(runner.drafter, "kv_cache_gid", 0)
    if group <= 0:
        return metadata
    own = copy.copy(metadata)
    table = runner.input_batch.block_table[group]
    own.block_table_tensor = table.get_device_tensor(len(metadata.block_table_tensor))
    own.slot_mapping = slot_mappings[group][: len(metadata.slot_mapping)]
    return own
