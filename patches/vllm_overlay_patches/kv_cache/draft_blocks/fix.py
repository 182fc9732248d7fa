"""The V1 runner hands a draft model the first group's block table, whichever group its layers are in.

Groups overlay each other in memory, so the drafter's keys and values land on what those blocks hold.
"""

import copy
from typing import Any

from vllm_overlay import NotFound, Target
from vllm_overlay.target import Function

_BUILD = "GPUModelRunner._build_attention_metadata"
_DRAFTER = "DraftModelProposer"


def use_own_table(target: Target) -> None:
    if not target.has(_DRAFTER):
        raise NotFound(f"the runner has no {_DRAFTER}")
    draft_model = target.get(_DRAFTER)

    def with_own_table(stock_build: Function) -> Function:
        def _build_attention_metadata(self: Any, *args: Any, **kwargs: Any) -> Any:
            for_layers, for_drafter = stock_build(self, *args, **kwargs)
            if for_drafter is not None and isinstance(getattr(self, "drafter", None), draft_model):
                for_drafter = _in_own_group(self, for_drafter, kwargs["slot_mappings"])
            return for_layers, for_drafter

        return _build_attention_metadata

    target.wrap(_BUILD, with_own_table, ["self", "num_tokens", "num_reqs"])
    target.watch_subclasses("GPUModelRunner")


def _in_own_group(runner: Any, metadata: Any, slot_mappings: dict[int, Any]) -> Any:
    group = getattr(runner.drafter, "kv_cache_gid", 0)
    if group <= 0:
        return metadata
    own = copy.copy(metadata)
    table = runner.input_batch.block_table[group]
    own.block_table_tensor = table.get_device_tensor(len(metadata.block_table_tensor))
    own.slot_mapping = slot_mappings[group][: len(metadata.slot_mapping)]
    return own
